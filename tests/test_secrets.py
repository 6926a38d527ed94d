import pytest

from clusterkit.secrets import mask, masked, remember


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("HF_TOKEN=abc123 X=1", "HF_TOKEN=*** X=1"),
        ("export AWS_SECRET_ACCESS_KEY='a b'", "export AWS_SECRET_ACCESS_KEY=***"),
        ("https://ann:hunter2@example.invalid/x", "https://ann:***@example.invalid/x"),
        ("ghp_" + "a" * 30, "***"),
        ("NCCL_IB_PKEY=5 RCCL_TOKEN_COUNTS=2", "NCCL_IB_PKEY=5 RCCL_TOKEN_COUNTS=2"),
    ],
)
def test_only_what_looks_secret_is_masked(text, shown):
    assert mask(text) == shown


def test_a_plans_secret_is_masked_wherever_it_turns_up():
    remember({"DB_PASSWORD": "correct horse"})
    assert masked({"args": ["--pw=correct horse"], "API_KEY": "x"}) == {"args": ["--pw=***"], "API_KEY": "***"}

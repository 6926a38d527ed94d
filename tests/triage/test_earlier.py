from clusterkit.results import record
from clusterkit.results.record import Run
from clusterkit.results.triage import GroupResult, TriageRecord
from clusterkit.triage.earlier import earlier_pairs


def test_only_what_recent_runs_left_open_is_evidence():
    pairs = [GroupResult(1, list(hosts), 1, False) for hosts in ("ab", "cd", "ef")]
    for started in ("2020-01-01T00:00:00+00:00", record.now()):
        found = TriageRecord(bad_hosts=["c"], reference_busbw=4, groups=pairs)
        record.save(Run(cases=[], started=started, finished=started, triage=found), record.new_folder("triage", None))
    (record.new_folder("triage", None) / record.RECORD).write_text("{")
    assert [pair.hosts for pair in earlier_pairs("abcd")] == [["a", "b"]]

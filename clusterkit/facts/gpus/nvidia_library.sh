# Prints the folder that holds the include/ and lib/ of an NCCL that is already here, if there is one.
for home in "$NCCL_HOME" /usr /usr/local /usr/local/cuda /opt/nccl/build; do
  [ ! -e "$home/include/nccl.h" ] || { echo "$home"; exit; }
done
# A pip wheel's, as PyTorch brings it.
home=$(python3 -c 'import importlib.util as u; print(*u.find_spec("nvidia.nccl").submodule_search_locations)' 2>/dev/null)
[ ! -e "$home/include/nccl.h" ] || echo "$home"

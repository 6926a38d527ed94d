# Runs perftest on one rail after another: as its server in rank 0, and as its client in rank 1.
# Inputs: "$@", the program and its arguments; server, an address; rails, each DEVICE:PORT; folder, for the logs.
[ "$rails" ] || { echo "clusterkit: no rail"; exit 0; }
program=$1 tcp_port=18515
shift
[ "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}}" != 0 ] || server=
mkdir -p "$folder"
for rail in $rails; do
  name=${rail%:1} tcp_port=$((tcp_port + 1)) tries=300
  log=$folder/perftest.$name.log
  # The client does not wait for its server to listen.
  until "$program" -d "${rail%:*}" -i "${rail##*:}" -p "$tcp_port" "$@" ${server:+"$server"} >"$log" 2>&1; do
    tries=$((tries - 1))
    if [ "$tries" = 0 ] || ! grep -q "Couldn't connect to" "$log"; then
      cat "$log"
      echo "clusterkit: rail $name failed"
      exit 1
    fi
    sleep 0.1
  done
  [ -z "$server" ] || { echo "clusterkit: rail $name"; cat "$log"; }
done
exit 0

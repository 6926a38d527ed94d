# Runs one rank, and notes its process and its exit status. Inputs: "$@", the arguments; rank; logs; setup, shell.
{ read -r binary; read -r _; read -r start; } <"$logs/.run/where"
cd "$start" || exit # a launcher would start it in the head's folder
set -- "$binary" "$@"
# In the foreground, since a background job would ignore SIGINT and SIGQUIT.
(
  read -r pid _ </proc/self/stat
  echo "$pid" >"$logs/.run/pid.$rank"
  eval "$setup"
  exec "$@"
) </dev/null
status=$?
echo "$status" >"$logs/.run/exit.$rank"
# The launcher ends all ranks at the first failure. Let the others show whether they fail too.
[ "$status" = 0 ] || sleep 0.5
exit "$status"

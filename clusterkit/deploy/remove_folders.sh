# Removes a deployment's work folders and what its cases left, and prints what has to stay.
# Inputs: user; deployment, or nothing for all; store and the functions of claims.sh.
work=$store/work/$user
if [ "$deployment" ]; then
  rm -rf "/tmp/clusterkit.$user.$deployment".* || exit
  set -- "$work/$deployment" "$work/$deployment"--*
else
  rm -rf "/tmp/clusterkit.$user".* || exit
  set -- "$work"/*
fi
for folder; do
  [ -d "$folder" ] || continue
  # Hosts that share a home take turns.
  exec 9>>"$folder.lock"
  flock 9
  if claimant=$(user_of "${folder#"$store/"}"); then
    echo "kept the shared work folder, which is in use by $claimant"
  else
    rm -rf "$folder" 2>/dev/null || { chmod -R u+rwx "$folder" && rm -rf "$folder"; } || exit
  fi
done

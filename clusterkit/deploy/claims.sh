# What runs on other hosts use of a store that they share with this one. Inputs: store; token, which marks our own.

# user_of PATH: prints who is using it, anything in it or a folder around it, and fails if nobody is
user_of() {
  for claim in "$store"/claims/*; do
    [ -f "$claim" ] || continue
    {
      read -r claimant
      case $claimant in *"#$token") continue ;; esac
      while IFS= read -r claimed; do
        case $claimed/ in "$1"/*) ;; *) case $1/ in "$claimed"/*) ;; *) continue ;; esac ;; esac
        flock -ns 7 7<"$claim" || { echo "${claimant% #*}"; return 0; }
        break
      done
    } <"$claim"
  done
  return 1
}

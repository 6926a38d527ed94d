# Removes other versions of the named builds, and whatever has not been used for some days. Prints each folder.
# Inputs: store and the functions of claims.sh; days; and the lists names and keys_in_use.
cd "$store" || exit
find incoming -mindepth 1 -maxdepth 1 -mmin +720 -exec rm -rf {} + 2>/dev/null
find ccache -type f -mtime "+$days" -delete 2>/dev/null
mkdir -p trees
for folder in builds/*/ trees/*/; do
  folder=${folder%/}
  key=${folder#*/}
  key=${key%.compilers}
  [ -d "$folder" ] || continue
  case " $keys_in_use " in *" $key "*) continue ;; esac
  case " $names " in
    *" ${key%-????????????} "*) ;;
    *) [ -z "$(find "$folder" -maxdepth 1 -mtime "-$days")" ] || continue ;;
  esac
  ! user_of "$folder" >/dev/null || continue
  (flock -n 9 && rm -f "$folder/.complete" && rm -rf "$folder" && echo "$folder") 9>>"trees/$key.lock"
done
exit 0

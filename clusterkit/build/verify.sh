# Checks what the recipe left in $OUT, and marks it complete. Inputs: requires, kernels and programs, as in recipes.yaml;
# targets, and the function list_targets; library, library_folder and search_path.
refuse() { echo "clusterkit: error: $*"; rm -rf "$OUT"; exit 1; }
[ "$(ls -A "$OUT")" ] || refuse "the script put nothing in \$OUT"
[ -z "$requires" ] || [ -e "$OUT/$requires" ] || refuse "$requires was not built"

# A recipe names the files that hold kernels. Of a script's, any that holds GPU code is checked.
set -- "$OUT"/* "$OUT"/bin/* "$OUT"/lib/*
set -f
for pattern in $kernels; do
  set +f
  # shellcheck disable=SC2086  # a pattern
  set -- "$OUT"/$pattern
  [ ! -e "$1" ] || break
done
set +f
[ "$targets" ] || set --
for file; do
  [ -f "$file" ] || [ -z "$kernels" ] || refuse "$file was not built"
  [ -f "$file" ] || continue
  held=$(list_targets "$file") || continue
  held=$(printf %s "$held" | sort -u | tr '\n' ' ')
  [ "$held$kernels" ] || continue
  for target in $targets; do
    case " $held" in *" $target "*) ;; *) refuse "${file##*/} has no code for $target, only for: ${held:-none}" ;; esac
  done
done

# shellcheck disable=SC2086  # a pattern
[ -z "$programs" ] || for file in "$OUT"/$programs; do
  loads=$(LD_LIBRARY_PATH=$search_path:$LD_LIBRARY_PATH ldd "$file") || refuse "$file is not a program"
  case $loads in *libmpi*) ;; *) refuse "${file##*/} does not link MPI, so its ranks would run alone" ;; esac
  [ "$library" ] || continue
  found=$(echo "$loads" | grep -F "$library") || :
  case $found in *"=> $library_folder"*) ;; *) refuse "${file##*/} does not load $library from $library_folder: $found" ;; esac
done

: >"$OUT/.complete"
cd /
remove_tree

# Prints the command line, the program and some variables of every process that is in one state, or of all others.
# Inputs: names, a pattern for the variables; states, a pattern for one letter.
cd /proc || exit
set --
# shellcheck disable=SC2013
for file in $(grep -lsE "\) $states [0-9]+ [1-9]" [0-9]*/stat); do set -- "$@" "${file%/*}"; done
# shellcheck disable=SC2046  # the words are numbers
[ $# = 0 ] || {
  head -v -c 4000 $(printf '%s/cmdline ' "$@") 2>/dev/null | tr '\0\n' '  '
  echo
  grep -aHzE "^($names)=" $(printf '%s/environ ' "$@") 2>&1 | tr '\0' '\n'
  # shellcheck disable=SC2012
  ls -ln $(printf '%s/exe ' "$@") 2>/dev/null
}

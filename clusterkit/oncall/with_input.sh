# Runs a command whose input is the file "whole", which may come later. Inputs: command; folder, with a named pipe.
trap 'kill "$sender" 2>/dev/null; rm -rf "$folder" 2>/dev/null || rm -rf "$folder"' EXIT
trap 'exit 143' TERM
{
  until [ -e "$folder/whole" ]; do sleep 0.05; done
  exec cat "$folder/whole"
} >"$folder/pipe" 2>/dev/null &
sender=$!
(trap - EXIT TERM; eval "$command") <"$folder/pipe"

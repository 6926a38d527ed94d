# Prints the name, image and state of each launcher whose path begins with $prefix.
for file in "$prefix"*; do
  [ ! -e "$file" ] || printf '%s\t%s\tready\n' "${file##*/}" "$(sed -n 's/.*CLUSTERKIT_IMAGE_NAME=\([^ ]*\).*/\1/p' "$file")"
done

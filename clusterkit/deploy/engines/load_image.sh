# Loads an image from stdin, and names it. Inputs: engine and image.
said=$($engine load -q) || exit
loaded=$(echo "$said" | sed -n 's/^Loaded image[^:]*: *\([^,]*\).*/\1/p' | head -n 1)
[ "$loaded" = "$image" ] || $engine tag "$loaded" "$image"

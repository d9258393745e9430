# What the install scripts share. `../install.rs` runs each in an empty folder, with $ROOT as the checkout.

# Makes bin/$1, which runs the other arguments as a command, followed by its own.
program() {
  mkdir -p bin
  printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${@:2}")" >"bin/$1"
  chmod +x "bin/$1"
}

# Prints the first block of the language $2 in the README of the library $1.
readme_block() {
  awk -v fence='```'"$2" '$0 == fence { inside = 1; next } inside && $0 == "```" { exit } inside' "$ROOT/clients/$1/README.md"
}

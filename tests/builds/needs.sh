# needs PROGRAM HOW: stops, and says how to get the program, if it is missing.
needs() {
    command -v "$1" >/dev/null || { echo "$0 needs $1 ($2)" >&2; exit 2; }
}

#!/bin/sh
# Checks that the includes of the product, in the current directory, point one way.
set -eu

# A folder or file, and all that it may include beside base/ and its own folder. The longest rule that covers a file
# applies, and a file that none covers is a fault. * stands for part of one name.
rules='
base/
libproto/       <msgpack.h>
conf/
engine/gguf/
engine/backend/       engine/gguf/
engine/backend/twin/  engine/gguf/ engine/backend/*.h
engine/backend/cpu/   engine/gguf/ engine/backend/*.h engine/backend/twin/
engine/backend/cuda/  engine/gguf/ engine/backend/*.h <cuda*.h> <nccl.h>
engine/model/   engine/gguf/ engine/backend/*.h
engine/plan/    engine/gguf/ engine/backend/*.h engine/backend/cpu/host.h engine/model/model.h engine/model/placement.h
engine/text/    engine/gguf/
engine/cache/   engine/gguf/ engine/backend/device.h engine/model/model.h engine/text/input.h
engine/engine.h engine/backend/*.h engine/model/model.h engine/plan/ engine/text/ engine/cache/
engine/sched/   engine/engine.h engine/gguf/ engine/backend/*.h engine/backend/cpu/host.h engine/model/ engine/plan/
engine/sched/   engine/text/ engine/cache/
daemon/         libproto/ conf/ engine/engine.h <ev.h>
client/libdsd/  libproto/ conf/
packaging/      conf/ client/dsctl/

# dsctl reads and writes model files (inspect, pull), and weighs them (doctor), but runs none.
# The gateway reads JSON as prompts do.
client/         libproto/ conf/ engine/gguf/ engine/model/model.h engine/text/text.h engine/text/json.h
client/         engine/backend/cpu/host.h
'
# Of the headers in angle brackets, these need a rule: our own, and the libraries that one layer keeps to itself.
guarded='^<((base|client|conf|daemon|engine|libproto|packaging|tests|[.]+)/|cuda|nccl|msgpack|ev[.]h)'

program=$(
    cat <<'AWK'
function pattern_of(word) {
    gsub(/[.]/, "[.]", word)
    gsub(/[*]/, "[^/]*", word)
    return "|" word (word ~ /\/$/ ? "" : "$")
}
function fault(text) {
    print FILENAME ":" FNR ": " text
    failed = 1
}
BEGIN {
    for (i = split(ENVIRON["RULES"], lines, "\n"); i; i--)
        if ((n = split(lines[i], words, " ")) && words[1] != "#")
            for (j = 1; j <= n; j++)
                allowed[words[1]] = allowed[words[1]] pattern_of(words[j])
}
FNR == 1 {
    layer = ""
    for (name in allowed)
        if (index(FILENAME, name) == 1 && length(name) > length(layer))
            layer = name
    if (!layer)
        fault("no rule in tests/layers.sh covers this file")
}
layer && /^[ \t]*#[ \t]*include/ {
    header = match($0, /"[^"]*"|<[^>]*>/) ? substr($0, RSTART, RLENGTH) : $0
    if (header ~ /^</ && header !~ ENVIRON["GUARDED"])
        next
    gsub(/"/, "", header)
    if (header ~ /[.][.]/ || header !~ "^(base/" allowed[layer] ")")
        fault(layer " may not include " header)
}
END { exit failed }
AWK
)

find base client conf daemon engine libproto packaging -regex '.*\.\(c\|h\|cu\|cuh\|cpp\)' -print0 |
    RULES=$rules GUARDED=$guarded xargs -0 awk "$program"

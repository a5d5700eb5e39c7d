#!/bin/sh
# All that a first card should run, within ten minutes: the tests, NVIDIA's checks, and the speeds beside their targets.
# Needs make, a C compiler and the CUDA Toolkit, and no network. Usage: sh tests/bench/gpu.sh [FOLDER FOR THE LOGS]
set -u
root=$(cd "$(dirname "$0")/../.." && pwd)
logs=${1:-$root/build/gpu/logs}
mkdir -p "$logs" && logs=$(cd "$logs" && pwd) && cd "$root" || exit 1
build=${BUILD:-build/gpu}
PATH=$PATH:/usr/local/cuda/bin
export CUDA_DEVICE_ORDER=PCI_BUS_ID # so that CUDA and nvidia-smi mean the same card by one number
deadline=$(($(date +%s) + 580))
failed=0

# stage NAME SECONDS COMMAND...: a failure is reported, and later stages still run.
stage() {
    name=$1 limit=$2 began=$(date +%s)
    shift 2
    [ "$limit" -le $((deadline - began)) ] || limit=$((deadline - began))
    [ "$limit" -ge 1 ] || limit=1
    timeout --kill-after=3 "$limit" "$@" >"$logs/$name.log" 2>&1
    status=$?
    case $status in
    0) verdict=ok ;;
    124 | 137) verdict="OUT OF TIME" ;;
    *) verdict=FAILED ;;
    esac
    printf '%-12s %s after %d s\n' "$name" "$verdict" $(($(date +%s) - began))
    [ $status -eq 0 ] || { failed=1 && tail -n 15 "$logs/$name.log"; }
    return $status
}

card() {
    first=${CUDA_VISIBLE_DEVICES:-0}
    nvidia-smi --id="${first%%,*}" --query-gpu="$1" --format=csv,noheader,nounits
}

# In all 40 layers an expert takes 391 MiB. Beside them the card holds 9 GiB of other weights and the work of a chunk,
# and the host the same weights and its buffers.
experts_that_fit() {
    card_mib=$(card memory.free)
    host_mib=$(awk '/^MemAvailable:/ { print int($2 / 1024) }' /proc/meminfo)
    limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null)
    case $limit in '' | max) ;; *) [ $((limit >> 20)) -ge "$host_mib" ] || host_mib=$((limit >> 20)) ;; esac
    experts=$((((card_mib < host_mib ? card_mib : host_mib) - 14 * 1024) / 391))
    echo $((experts > 384 ? 384 : experts < 6 ? 6 : experts))
}

# beside LABEL KEY FIELD FACTOR UNIT TARGET: a figure of dsd-bench's report.
beside() {
    sed -n "s/.*\"$2\": {[^}]*\"$3\": \([^,}]*\).*/\1/p" "$logs/bench.log" |
        awk -v label="$1" -v factor="$4" -v unit="$5" -v target="$6" '{
            printf "%-22s %8.1f %-19s target %5d: %s\n", label, $1 * factor, unit, target,
                ($1 * factor >= target ? "met" : "MISSED") }'
}

for program in nvidia-smi nvcc compute-sanitizer make; do
    command -v $program >/dev/null || { echo "gpu.sh: $program is not on the PATH" >&2 && exit 1; }
done
card name,driver_version,memory.total || exit 1
set -- make -j"$(nproc)" BUILD="$build" CUDA_TARGETS="sm_$(card compute_cap | tr -d .)"

stage build 150 "$@" gpu-programs || exit 1
stage test-gpu 130 "$@" test-gpu
for tool in memcheck racecheck synccheck; do
    stage $tool 25 compute-sanitizer --tool $tool --error-exitcode 1 "$build/tests/kernel/test_coarse" cuda
done
stage models 35 compute-sanitizer --error-exitcode 1 "$build/tests/kernel/test_models" cuda default_arithmetic

experts=$(experts_that_fit)
if stage bench 580 "$build/dsd-bench" --device cuda --layers 40 --experts "$experts" --prompt 8192 --chunk 2048 \
    --decode 256 --dense 9 --runs 3 --json; then
    echo "40 layers of $experts experts; the targets are for an H100"
    beside decode decode tokens_per_second 1 tok/s 150
    beside "exact prefill of 8K" prefill_exact tokens_per_second 1 tok/s 6000
    beside "dense products" dense_products share_of_limit 100 "% of the bandwidth" 80
fi
echo "The logs are in $logs."
exit $failed

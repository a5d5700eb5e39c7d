"""tests/layers.sh names each include that points the wrong way, however it is spelled."""

import subprocess

from harness import ROOT, TIMEOUT

SOUND = {
    "engine/model/a.c": '#include "engine/backend/ops.h"',
    "engine/backend/cuda/link/a.cu": "#include <cuda_runtime.h>",
    "client/libdsd/a.c": '#include <string.h>\n#include "base/str.h"',
}
WRONG = {
    "engine/model/up.c": '#include "engine/sched/job.h"',
    "engine/model/spaced.c": '  #  include"engine/sched/job.h" /* not #include "base/job.h" */',
    "engine/model/angled.c": "#include <engine/sched/job.h>",
    "engine/model/around.c": '#include "engine/model/../sched/job.h"',
    "engine/model/computed.c": "#include HEADER",
    "engine/model/deep.c": '#include "engine/backend/cpu/pool.h"',
    "engine/model/cuda.c": "#include <cuda_runtime.h>",
    "engine/backend/cpu/sideways.c": '#include "engine/backend/cuda/cuda.cuh"',
    "engine/engine.h": '#include "daemon/server.h"',
    "engine/new/unruled.c": "int x;",
    "daemon/past.c": '#include "engine/sched/sched.h"',
    "client/libdsd/heavy.c": '#include "engine/gguf/gguf.h"',
    "client/across.c": '#include "daemon/server.h"',
    "libproto/sockets.c": "#include <ev.h>",
    "conf/tested.c": '#include "tests/sim/sim.h"',
    "base/up.h": '#include "conf/config.h"',
    "packaging/a.c": '#include "engine/engine.h"',
}


def test_exactly_the_wrong_includes_are_named(tmp_path):
    for name, text in (SOUND | WRONG).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    command = ["sh", ROOT / "tests/layers.sh"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode and {line.split(":")[0] for line in done.stdout.splitlines()} == set(WRONG), done.stderr

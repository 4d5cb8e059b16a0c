"""Measures Sconce beside its peers, on Linux. Run `setup` once, and keep the machine otherwise idle.

Each section's figures are printed, and kept in results.json in the work folder. At the end, the
engine's figures are printed as a table and drawn in docs/performance.svg.

To include ik_llama.cpp, set IK_BATCHED_BENCH to the path of its llama-batched-bench.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial

import chart
import engine
import first_plugin
import live
import sampling
import serving
import throttle
from support import ROOT, WORK, Figures

SECTIONS: dict[str, Callable[[], Figures]] = {
    **{file: partial(engine.speed, file) for file in engine.TARGETS},
    "perplexity": engine.perplexity,
    "http": serving.http,
    "plugins": serving.plugins,
    "schema": sampling.schema,
    "samplers": sampling.samplers,
    "idle-plugins": sampling.idle_plugins,
    "prefix-cache": serving.prefix_cache,
    "speculation": serving.speculation,
    "footprint": serving.footprint,
    "live-plugins": live.plugins,
    "live-models": live.models,
    "throttle": throttle.throttle,
    "first-plugin": first_plugin.first_plugin,
}
# On a CPU without AVX-512, the native figures are the AVX2 ones.
if (WORK / "llama-avx2").exists():
    SECTIONS["avx2"] = partial(engine.speed, "360M-Q8_0", "avx2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; by default all")
    chosen = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no section is named {', '.join(unknown)}")

    path = WORK / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    for name in chosen:
        results[name] = SECTIONS[name]()
        path.write_text(json.dumps(results))
        rounded = json.loads(json.dumps(results[name]), parse_float=lambda x: round(float(x), 4))
        print(f"{name}: {json.dumps(rounded)}", flush=True)

    if any("rows" in results[name] for name in chosen):
        files = [results[name] for name in SECTIONS if "rows" in results.get(name, {})]
        print(chart.table(files))
        chart.draw(files, ROOT / "docs/performance.svg")


if __name__ == "__main__":
    main()

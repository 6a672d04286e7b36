import subprocess
import sys

ALL = ("tick", "graph", "growth", "commands", "idle", "sources", "latency", "storm", "pages", "midnight", "live")

chosen = sys.argv[1:] or ALL
if unknown := set(chosen) - set(ALL):
    sys.exit(f"no such benchmark: {', '.join(sorted(unknown))}. There are {', '.join(ALL)}")
for name in chosen:
    print(f"\n== {name}", flush=True)
    # Each in a process of its own, so that none inherits another's memory.
    subprocess.run([sys.executable, "-m", f"bench.{name}"], check=True)

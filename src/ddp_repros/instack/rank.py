"""What a launcher starts for each rank. It ends as its rank did, so that the launcher sees the truth."""

import os
import sys

import boot  # type: ignore[import-not-found]  # noqa: F401

from ddp_repros.instack import events, script, supervisor


def main() -> None:
    folder = os.environ.pop("DDP_REPROS_CELL")
    lifeline = events.open_lifeline(f"{folder}/lifeline")
    forked = supervisor.fork_ranks(folder, [os.environ.get("RANK", events.PARENT)])
    if isinstance(forked, str):
        os.close(lifeline)
        return script.run(folder, forked, sys.argv[1:])
    supervisor.end_as(supervisor.supervise(folder, forked, [lifeline]))


if __name__ == "__main__":
    main()

"""python -m testkit.guest [OPTIONS] -- COMMAND"""

import argparse
import signal
import sys
from pathlib import Path

from testkit.guest import GuestError
from testkit.guest.machine import CLOCKS, Machine

HARNESS_FAILED = 125


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m testkit.guest",
        description="Run a command as root in a QEMU guest that has DAMON, swap and zswap.",
        argument_default=argparse.SUPPRESS,
    )
    add = parser.add_argument
    add("--kernel", help="6.12 (default), 6.1, 7.3, or the path of a ROOT/boot/vmlinuz-RELEASE")
    add("--systemd", action="store_true", help="boot systemd as PID 1")
    add("--memory", dest="memory_mib", type=int, help=f"default {Machine.memory_mib}")
    add("--swap", dest="swap_mib", type=int, help=f"default {Machine.swap_mib}")
    add("--cpus", type=int, help=f"default {Machine.cpus}")
    add("--clock", choices=CLOCKS, help="counted goes by instructions; hurried never idles")
    add("--nodes", type=int, help="NUMA nodes; the first has all the CPUs")
    add("--slow-node", action="store_true", help="put the last node in a lower memory tier")
    add("--output", type=Path, help="the one host folder that the guest can write to")
    add("--timeout", dest="timeout_s", type=float, help="stop the guest after this long")
    add("command", nargs="+")
    options = vars(parser.parse_args())
    command = options.pop("command")
    try:
        return Machine(**options).run(command)
    except (GuestError, FileNotFoundError) as error:
        print(f"guest: {error}", file=sys.stderr)
        return HARNESS_FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


sys.exit(main())

"""Live tests change DAMON, swap and cgroups, so they run only in the guest."""

from testkit.guest_only import *  # noqa: F403

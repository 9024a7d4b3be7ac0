"""Errors whose message names the thing, the cause and the next step."""

import re


class Error(Exception):
    exit_status = 1


class InputError(Error):
    """Wrong usage or input."""

    exit_status = 2


class RunError(Error):
    """The input was fine, but the work failed."""

    @classmethod
    def of(cls, error: OSError) -> RunError:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        return cls(f"{cause}.\nPut that right, and run the same command again.")


class AllocationError(RunError):
    """llama.cpp could not get the memory that a plan asked for."""

    SIGNS = re.compile(
        r"(failed|unable) to allocate|out of memory|insufficient memory|bad_alloc"
        r"|OutOf(Device|Host)Memory|allocation (of size \d+ )?failed|ALLOC_FAILED"
        r"|Thread creation failed|can't start new thread",
        re.I,
    )

    @property
    def on_host(self) -> bool:
        return bool(
            re.search(
                r"CPU|_Host|HostMemory|worker|insufficient memory|bad_alloc|[Tt]hread", str(self)
            )
        )


class IllegalInstructionError(RunError):
    """llama.cpp was compiled for a processor that has instructions which this one lacks."""

    CAUSE = "This build of llama.cpp uses instructions that this processor lacks."


class BusyError(RunError):
    """Another command holds the lock."""


class TooLargeError(InputError):
    """No plan fits the model into this machine."""


class UnreachableError(RunError):
    """The Hub gave no answer."""

"""This module builds the seccomp filter, which is the list of system calls that a program may not make."""

import errno
import platform
import struct

from gate_runner.languages.program.limits import SandboxError

# Each processor has a column in the tables of calls, and the kernel's number for its architecture.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_DENIED = {
    # These reach the network, or a local server.
    "socket": (41, 198),
    "connect": (42, 203),
    "bind": (49, 200),
    "io_uring_setup": (425, 425),
    # These hold memory that no process is charged for, or that outlasts the program.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "shmat": (30, 196),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # These reach other processes, or parts of the kernel that no model needs.
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "unshare": (272, 97),
    "setns": (308, 268),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "syslog": (103, 116),
}
_LEAVING_THE_GROUP = {"setsid": (112, 157), "setpgid": (109, 154)}
_CALLS = {"clone": (56, 220), "clone3": (435, 435), "fallocate": (285, 47), "socketpair": (53, 199), "mmap": (9, 222)}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
# A row has a call, one of its arguments, a mask, and the masked value that is denied.
_DENIED_USES = (
    ("clone", 0, 0x10000000, 0x10000000),  # A new user namespace could mount a file system of any size.
    ("socketpair", 1, 0x2, 0x2),  # A pair of datagram sockets can send to any local address.
    ("mmap", 3, 0x21, 0x21),  # Shared anonymous memory stays allocated when no process has it resident.
)


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def system_call_filter(one_group: bool) -> bytes:
    """Return the filter as a classic BPF program. With `one_group`, one signal can always end every descendant."""
    if platform.machine() not in _MACHINES:
        raise SandboxError(
            f"the sandbox needs an x86-64 or ARM64 processor, not {platform.machine()}: "
            "use such a machine or, for your own code only, --sandbox none"
        )
    column, architecture = _MACHINES[platform.machine()]
    deny, absent = _step(_RETURN, _FAIL | errno.EPERM), _step(_RETURN, _FAIL | errno.ENOSYS)
    # The 32-bit interfaces number their calls differently, so they are refused whole.
    steps = [_step(_LOAD, 4), _step(_IF_EQUAL, architecture, 1, 0), absent]
    steps += [_step(_LOAD, 0), _step(_IF_AT_LEAST, 0x40000000, 0, 1), absent]
    # A filter cannot read the flags of clone3. Where that call is absent, the C library uses clone.
    steps += [_step(_IF_EQUAL, _CALLS["clone3"][column], 0, 1), absent]
    # This call fills a disk faster than it can be measured. Callers fall back on writing.
    steps += [_step(_IF_EQUAL, _CALLS["fallocate"][column], 0, 1), _step(_RETURN, _FAIL | errno.EOPNOTSUPP)]
    for numbers in (_DENIED | (_LEAVING_THE_GROUP if one_group else {})).values():
        steps += [_step(_IF_EQUAL, numbers[column], 0, 1), deny]
    for name, argument, mask, value in _DENIED_USES:
        steps += [_step(_LOAD, 0), _step(_IF_EQUAL, _CALLS[name][column], 0, 4)]
        steps += [_step(_LOAD, 16 + 8 * argument), _step(_AND, mask), _step(_IF_EQUAL, value, 0, 1), deny]
    return b"".join([*steps, _step(_RETURN, _ALLOW)])

"""What the system tests, the benchmarks and the soak test share. conftest.py turns it into fixtures."""

from .cgroup import Cgroup
from .daemon import Daemon, private_mounts
from .environment import (BUILD, PATIENCE, PERFSTREAM, PERFSTREAMD, SANITIZED, SOURCE, WORKLOAD, corpus,
                          need_linux, need_root, need_tool, program, unavailable, wait_until)
from .lines import lanes, lost, numbers, of_type, parse_line, parse_lines, samples, validate
from .process import cpu_seconds, descriptors, frozen, is_alive, mappings, memory
from .rpc import Code, Connection, RpcError, Stream, refused
from .sandbox import Sandbox
from .workload import LSEEK, LSEEK_CALL, NUMBERED_FD, Workload

__all__ = [
    "BUILD", "Cgroup", "Code", "Connection", "Daemon", "LSEEK", "LSEEK_CALL", "NUMBERED_FD", "PATIENCE",
    "PERFSTREAM", "PERFSTREAMD", "RpcError", "SANITIZED", "SOURCE", "Sandbox", "Stream", "WORKLOAD",
    "Workload", "corpus", "cpu_seconds", "descriptors", "frozen", "is_alive", "lanes", "lost", "mappings",
    "memory", "need_linux", "need_root", "need_tool", "numbers", "of_type", "parse_line", "parse_lines",
    "private_mounts", "program", "refused", "samples", "unavailable", "validate", "wait_until",
]

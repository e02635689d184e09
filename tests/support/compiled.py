"""Which functions a kernel holds."""

import re


def split_symbol(symbol):
    """The parts of a function's name, and its arguments' types, from `_ZN` `3one` `3two` `B3tag` `E` `types`."""
    names, rest = [], symbol.removeprefix("_ZN08NumbaEnv")
    while found := re.match(r"(B?)(\d+)", rest):
        end = found.end() + int(found[2])
        names += [] if found[1] else [rest[found.end() : end]]
        rest = rest[end:]
    # A struct's type is known by a number, which differs between the processes that have filled the cache.
    return ".".join(names), re.sub(r"RecordILi\d+", "Record", rest)


def functions_in(kernel):
    """Names and types. Each function leaves a variable behind, even if it is inlined or comes from the cache."""
    modules = (compiled.library._get_module_for_linking() for compiled in kernel.overloads.values())
    symbols = (variable.name for module in modules for variable in module.global_variables)
    return [split_symbol(symbol) for symbol in symbols if symbol.startswith("_ZN08NumbaEnv")]

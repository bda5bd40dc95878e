"""Lists what users can call: commands with their options, and Python's public names.

Run on a release, it prints surface.json. A test then holds every later version to that.
"""

import importlib
import inspect
import json
import re
import subprocess
import sys

MODULES = ("", ".kernels", ".ray", ".torch", ".transformers")


def commands(program):
    def help_of(*words):
        done = subprocess.run([program, *words, "--help"], capture_output=True, text=True)
        return done.stdout.partition("Examples:")[0]

    names = re.findall(r"^  (\w+) ", help_of().partition("Subcommands:")[2], re.MULTILINE)
    flags = r"(?:^  |(?<=\S),)(--?[a-z][\w-]*)"
    return {name: sorted(re.findall(flags, help_of(name), re.MULTILINE)) for name in names}


def parameters(function):
    """Such as ["x", "bias=None", "*", "scale=1"]."""
    texts = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(text[0] == "*" for text in texts):
            texts.append("*")
        if callable(each.default) and each.default is not each.empty:
            texts.append(f"{each.name}=...")
        elif each.name[0] != "_":
            texts.append(str(each.replace(annotation=each.empty)))
    return texts


def members(prefix, owner, names):
    for name in names:
        member = getattr(owner, name)
        own = str(getattr(member, "__module__", "")).startswith("wavetune")
        is_function = inspect.isfunction(member) or inspect.ismethod(member)
        yield f"{prefix}.{name}", parameters(member) if own and is_function else []
        if inspect.isclass(member) and own and not issubclass(member, BaseException):
            public = [each for each in dir(member) if each == "__init__" or each[0] != "_"]
            yield from members(f"{prefix}.{name}", member, public)


def python():
    found = {}
    for module in (importlib.import_module(f"wavetune{suffix}") for suffix in MODULES):
        found.update(members(module.__name__, module, module.__all__))
    tuner = importlib.import_module("wavetune._triton.autotuner").Autotuner
    return found | dict(
        members("a decorated kernel", tuner, [n for n in vars(tuner) if n[0] != "_"])
    )


if __name__ == "__main__":
    entries = commands(sys.argv[1]) | python()
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    print("{", ",\n".join(lines), "}", sep="\n")

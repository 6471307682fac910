"""Reads each kind of public name from where it is defined. `python3 names.py KIND` prints them."""

import ast
import re
import sys

from clang.cindex import AccessSpecifier, CursorKind, Index, TranslationUnit
from compiling import SOURCE, WITH_GPU

SCOPES = {
    CursorKind.NAMESPACE,
    CursorKind.CLASS_DECL,
    CursorKind.STRUCT_DECL,
    CursorKind.CLASS_TEMPLATE,
    CursorKind.ENUM_DECL,
}
NAMED = SCOPES | {
    CursorKind.CONCEPT_DECL,
    CursorKind.CXX_METHOD,
    CursorKind.ENUM_CONSTANT_DECL,
    CursorKind.FIELD_DECL,
    CursorKind.FUNCTION_DECL,
    CursorKind.FUNCTION_TEMPLATE,
    CursorKind.TYPE_ALIAS_DECL,
    CursorKind.TYPE_ALIAS_TEMPLATE_DECL,
    CursorKind.UNEXPOSED_DECL,  # a variable template
    CursorKind.VAR_DECL,
}
# Some public names are aliases of these internals, or inherit from them. The first three count as one.
LENT = {"buffer_calls", "value_calls", "calls", "deferred_calls", "datatype", "opcode", "policy"}
PUBLIC_HEADERS = [
    "rondo",
    "api",
    "implementation",
    "job",
    "dynamic",
    "gpu",
    "gpu_api",
    "gpu_module",
    "ucx",
    "ofi",
    "hwloc",
    "mpi",
]


def declarations(name, text, flags):
    unit = Index.create().parse(name, flags, [(name, text)], TranslationUnit.PARSE_SKIP_FUNCTION_BODIES)
    assert not [str(each) for each in unit.diagnostics if each.severity >= each.Error]
    return unit.cursor.get_children()


def lent_names(scope):
    for member in scope.get_children():
        if member.kind == CursorKind.NAMESPACE:
            yield from lent_names(member)
        elif member.spelling in LENT and member.kind in SCOPES:
            lender = member.spelling.removeprefix("buffer_").removeprefix("value_")
            yield from (f"({lender})::{name}" for name in names_in(member))


def names_in(scope):
    for member in scope.get_children():
        hidden = member.access_specifier in {AccessSpecifier.PRIVATE, AccessSpecifier.PROTECTED}
        if member.spelling == "detail":
            yield from lent_names(member)
        elif member.kind == CursorKind.CXX_BASE_SPECIFIER and not hidden:
            base = member.get_definition()
            if base and base.location.file.name.startswith(str(SOURCE)) and base.spelling not in LENT:
                used = {each.spelling for each in scope.get_children() if each.kind == CursorKind.USING_DECLARATION}
                yield from set(names_in(base)) - used - {base.spelling}
        elif member.kind in NAMED and not hidden and member.semantic_parent.spelling == scope.spelling:
            if member.spelling.isidentifier():
                yield member.spelling
            if member.kind in SCOPES:
                yield from (f"{member.spelling}::{name}" for name in names_in(member))


def cpp():
    text = "".join(f"#include <rondo/{header}.hpp>\n" for header in PUBLIC_HEADERS)
    return {
        name for top in declarations("all.cpp", text, WITH_GPU) if top.spelling == "rondo" for name in names_in(top)
    }


def c():
    """With each function's type, each constant's value and each field's place, which make the binary interface."""
    yield from re.findall(r"#define (\w+ .+)", (SOURCE / "examples/c/rondo.h").read_text())
    for top in declarations("all.c", "#include <rondo.h>", [f"-I{SOURCE}/examples/c"]):
        if top.location.file.name.endswith("/rondo.h"):
            if top.kind == CursorKind.FUNCTION_DECL:
                yield f"{top.spelling}: {top.type.spelling}"
            for member in top.get_children():
                if member.kind == CursorKind.ENUM_CONSTANT_DECL:
                    yield f"{member.spelling} = {member.enum_value}"
                elif member.kind == CursorKind.FIELD_DECL:
                    place = member.get_field_offsetof() // 8
                    yield f"{top.type.spelling}.{member.spelling}: {member.type.spelling} at {place}"


def python_names(prefix, body):
    for node in body:
        if isinstance(node, ast.FunctionDef) and (node.name == "__init__" or not node.name.startswith("_")):
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            yield f"{prefix}.{node.name}({ast.unparse(node.args)})"
        elif isinstance(node, ast.AnnAssign | ast.Assign):
            name = ast.unparse(node.target if isinstance(node, ast.AnnAssign) else node.targets[0])
            if not name.startswith("_"):
                yield f"{prefix}.{name}"
        elif isinstance(node, ast.ClassDef):
            yield from python_names(f"{prefix}.{node.name}", node.body)
            fields = re.findall(r"self\.([a-z]\w*)(?:: \w+)? = ", ast.unparse(node))
            yield from (f"{prefix}.{node.name}.{field}" for field in fields)


def python():
    """What each module exports, and the arguments of the functions and methods behind that."""
    package = SOURCE / "examples/python/rondo"
    shared = [package / "_world.py"]
    horovod = [path for path in package.glob("torch/_horovod/*.py") if path.stem != "start"]  # it reuses public names
    sources = {
        "rondo": [*package.glob("_*.py*")],
        "rondo.jax": [package / "jax.py"],
        "rondo.keras": [*package.glob("keras/*.py"), *shared],
        "rondo.torch": [package / "torch/__init__.py", *horovod, *shared],
    }
    for module, paths in sources.items():
        body = [node for path in sorted(paths) for node in ast.parse(path.read_text()).body]
        exported = {
            name
            for node in body
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
            for name in ast.literal_eval(node.value)
        }
        yield from (f"{module}.{name}" for name in exported)
        bases = {ast.unparse(base).split("[")[0] for node in body for base in getattr(node, "bases", [])}
        yield from python_names(module, [node for node in body if getattr(node, "name", None) in exported | bases])


def flags():
    """As each tool's help lists them."""
    helps = {
        "rondo-run": "examples/launcher/main.cpp",
        "rondo-bench": "bench/sweep/flags.cpp",
        "rondo-doctor": "bench/doctor/main.cpp",
        "rondo-simulate": "bench/simulate/main.cpp",
        "rondo-status": "bench/status/main.cpp",
    }
    for tool, path in helps.items():
        usage = re.search(r'R"\((usage:.*?)\)";', (SOURCE / path).read_text(), re.DOTALL)[1]
        for both in re.findall(r"^ {2,6}(?:(-\w), )?(--[\w-]+)", usage, re.MULTILINE):
            yield from (f"{tool} {flag}" for flag in both if flag)


def variables():
    return {
        name
        for path in (SOURCE / "include").rglob("*.hpp")
        for name in re.findall(r'"(RONDO_[A-Z_]+)"', path.read_text())
    }


def cmake():
    """Options and components. tests/consumer links the targets."""
    text = (SOURCE / "CMakeLists.txt").read_text() + (SOURCE / "cmake/install.cmake").read_text()
    return re.findall(r"(?:^option\(|^set\((?=RONDO_))(\w+)", text, re.MULTILINE) + re.findall(
        r"COMPONENT(?:_NAME)? ([a-z]+)", text
    )


KINDS = {kind.__name__: kind for kind in (cpp, c, python, flags, variables, cmake)}

if __name__ == "__main__":
    print(*sorted(set(KINDS[sys.argv[1]]())), sep="\n")

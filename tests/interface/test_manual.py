"""The manual's C and C++ compile, and its links lead somewhere."""

import re

from compiling import HERE, SOURCE, WITH_GPU, complaints

PAGES = [SOURCE / "README.md", *sorted((SOURCE / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def test_every_snippet_compiles():
    """One that declares a template or `main` stands at the top level, and any other is a function's body."""
    includes, program = set(), (HERE / "snippets.hpp").read_text().replace("#pragma once", "")
    snippets = [
        (page, found) for page in PAGES for found in FENCED.finditer(page.read_text()) if found[1] in {"c", "cpp"}
    ]
    assert len(snippets) > 15
    for number, (page, found) in enumerate(snippets):
        line = found.string.count("\n", 0, found.start(2)) + 1
        includes |= set(re.findall(r"#include .*\n", found[2]))
        code = f'\n#line {line} "{page}"\n' + re.sub(r"#include .*|<<<.*?>>>", "", found[2])
        if not re.search(r"^(template|int main)", code, re.MULTILINE):
            code = f"namespace {found[1]}_snippet {{ void number_{number}() {{ {code} }} }}"
        program += code + "\n"
    assert not complaints("g++", "".join(sorted(includes)) + program, [*WITH_GPU, f"-I{SOURCE}/examples/c"])


def test_the_readme_shows_the_first_program_as_it_is_built():
    programs = [found[2] for found in FENCED.finditer(PAGES[0].read_text()) if found[1] == "cpp"]
    assert programs == [(SOURCE / "examples/first_program.cpp").read_text()]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in path:
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    for page in PAGES:
        for target, anchor in links(page):
            assert target.exists(), page
            assert not anchor or anchor in anchors(target), page


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}

"""A program whose DWARF is written out in assembly, so that a name can be the last bytes of a section."""

import platform

FUNCTION = """
    .byte 1; .quad main, .Lend; .long .Llines
.Lint:
    .byte 2, 4, 5
    .byte 3; .quad main, .Lend
    .byte 5; .long .Lorigin - .Lunit
    .byte 4; .quad main, .Lend; .long .Lorigin - .Lunit
    .byte 0, 0
.Lorigin:
    .byte 6; .long .Lint - .Lunit
"""

BARE_UNIT = ".byte 7; .quad main, .Lend; .long .Llines"

# The form of the origin's name, and the entries up to that name.
PLACES = {
    "inline": (0x08, FUNCTION),
    "str": (0x0e, FUNCTION + ".long .Lname; .section .debug_str"),
    "line_str": (0x1f, FUNCTION + ".long .Lname; .section .debug_line_str"),
    "folder": (0x08, BARE_UNIT),
}

SOURCE = """
    .file 1 "main.c"
    .text
    .globl main
    .type main, %function
main:
    .loc 1 1
    {code}
    ret
.Lend:
    .size main, .Lend - main
    .section .note.GNU-stack, "", %progbits
    .section .debug_line
.Llines:

    .section .debug_abbrev
.Lkinds:
    .byte 1, 0x11, 1, 0x11, 0x01, 0x12, 0x01, 0x10, 0x17, 0, 0  /* a unit: its code and its lines */
    .byte 2, 0x24, 0, 0x0b, 0x0b, 0x3e, 0x0b, 0, 0              /* a type: its size and its encoding */
    .byte 3, 0x2e, 1, 0x11, 0x01, 0x12, 0x01, 0x3f, 0x19, 0, 0  /* an external function: its code */
    .byte 4, 0x1d, 0, 0x11, 0x01, 0x12, 0x01, 0x31, 0x13, 0, 0  /* an inlined call: its code and origin */
    .byte 5, 0x05, 0, 0x31, 0x13, 0, 0                          /* a parameter: its origin */
    .byte 6, 0x34, 0, 0x49, 0x13, 0x03, {form}, 0, 0            /* that origin: a type and a name */
    .byte 7, 0x11, 0, 0x11, 0x01, 0x12, 0x01, 0x10, 0x17, 0x1b, 0x08, 0, 0  /* a unit with a folder */
    .byte 0

    .section .debug_info
.Lunit:
    .long .Lunit_end - .Lunit - 4
    .short 5; .byte 1, 8; .long .Lkinds
    {entries}
.Lname:
    {directive} "last"
    .section .debug_info
.Lunit_end:
"""


def named_last(sandbox, place, ended):
    """`main` has an int parameter and an inlined call, both named "last". `ended` gives that name its NUL.
    For the place "folder", `main` has only lines, and "last" is where it was compiled."""
    form, entries = PLACES[place]
    code = "mov w0, 0" if platform.machine() == "aarch64" else "xor %eax, %eax"
    return sandbox.compile("gcc", "main.s", SOURCE.format(code=code, form=form, entries=entries,
                                                          directive=".asciz" if ended else ".ascii"))

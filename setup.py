"""Builds the CPU kernels. They are optional: without a C compiler the package installs and runs on plain torch."""

from pathlib import Path

from setuptools import Extension, setup

CSRC = Path("src/antiphon/kernels/cpu/csrc")

setup(
    ext_modules=[
        Extension(
            "antiphon.kernels._native",
            sources=sorted(map(str, CSRC.glob("*.c"))),
            depends=sorted(map(str, CSRC.glob("*.h"))),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=["-O3", "-std=gnu11", "-pthread", "-fno-math-errno", "-fvisibility=hidden"],
            extra_link_args=["-pthread"],
            libraries=["m"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)

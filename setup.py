"""Builds the CPU kernels. Without a C compiler the package installs and runs on plain torch."""

import os
import platform
import shlex
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CSRC = Path("src/antiphon/kernels/cpu/csrc")

# Pip hides a build's warnings. So where the kernels ought to compile, a failure stops the install.
COMPILER = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc")[0]
MUST_BUILD = (
    (platform.system(), platform.machine()) in (("Linux", "x86_64"), ("Linux", "aarch64"))
    and shutil.which(COMPILER)
    and Path(sysconfig.get_path("include"), "Python.h").exists()
    and os.environ.get("ANTIPHON_KERNELS") != "plain"
)


class BuildInParallel(build_ext):
    """Each instruction set takes half a minute, and setuptools compiles an extension's files one after another."""

    def build_extension(self, extension: Extension) -> None:
        in_turn = self.compiler.compile

        def at_once(sources: list[str], **settings: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda source: in_turn([source], **settings)[0], sources))

        self.compiler.compile = at_once
        super().build_extension(extension)


setup(
    cmdclass={"build_ext": BuildInParallel},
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
            optional=not MUST_BUILD,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)

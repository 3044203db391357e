"""Chooses between the C kernels and plain torch, and holds the thread budget."""

import logging
import os
import threading

import torch

from antiphon.core.cores import usable_cores
from antiphon.core.errors import InputError
from antiphon.kernels import target

log = logging.getLogger(__name__)

PLAIN = "plain"
_SUM_IN_WORDS = ("avx2", "avx512bw")  # they have no dot product of bytes (csrc/madd.h)

try:
    from antiphon.kernels import _native

    native = _native
    AVAILABLE = [*native.supported(), PLAIN]  # fastest first
    _why_plain = "this processor has neither AVX2 nor the NEON dot product"
except ImportError:
    AVAILABLE = [PLAIN]
    _why_plain = "the C kernels were not built; install a C compiler and the Python headers, then reinstall antiphon"

name = PLAIN
address = 0  # of the chosen `Kernels` in csrc/kernels.h
threads = 1


def select(choice: str | None = None) -> None:
    """Takes the named kernels, else those in ANTIPHON_KERNELS, else the fastest. Layers built afterwards use them."""
    global name, address
    choice = choice or os.environ.get("ANTIPHON_KERNELS") or AVAILABLE[0]
    if choice not in AVAILABLE:
        raise InputError(f"the {choice!r} kernels cannot run here; set ANTIPHON_KERNELS to one of {AVAILABLE}")
    if choice != PLAIN:
        address = native.choose(choice)
    name = choice


def is_native() -> bool:
    """Whether the layers that are being built can run on the C kernels."""
    return target.current().is_host and name != PLAIN


def sums_in_words() -> bool:
    return name in _SUM_IN_WORDS


def address_of(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def why_plain() -> str:
    return "ANTIPHON_KERNELS asks for it" if len(AVAILABLE) > 1 else _why_plain


def start(wanted: int | None) -> int:
    """Readies the kernels for a model, and returns the number of threads."""
    global threads
    select()
    threads = wanted or usable_cores()
    if name != PLAIN:
        native.set_threads(threads)
    else:
        log.warning("running on plain torch, which is several times slower: %s", why_plain())
    return threads


def adopt_thread() -> None:
    """Call on a thread that will run models. Beside the C kernels' pool, torch's would only spin against it."""
    default = torch.get_num_threads()
    torch.set_num_threads(threads if name == PLAIN else 1)
    # That also changed the default for threads yet to start. They are the host program's, so put it back.
    restorer = threading.Thread(target=torch.set_num_threads, args=(default,))
    restorer.start()
    restorer.join()

// The Python face of the kernels. Tensors come as addresses, which their callers in .. have checked.
#include <Python.h>
#include <string.h>

#include "kernels.h"

static const Kernels *const all_kernels[] = ALL_KERNELS;
#define KERNEL_SETS (sizeof all_kernels / sizeof *all_kernels)

static int read_integers(PyObject *const *args, Py_ssize_t given, Py_ssize_t expected, int64_t *values) {
    if (given != expected) return PyErr_Format(PyExc_TypeError, "expected %zd integers", expected), 0;
    if (!chosen) return PyErr_SetString(PyExc_RuntimeError, "no instruction set is selected"), 0;
    for (Py_ssize_t i = 0; i < given; i++) values[i] = PyLong_AsLongLong(args[i]);
    return !PyErr_Occurred();
}

#define RUN(call)                  \
    int failed;                    \
    Py_BEGIN_ALLOW_THREADS         \
    failed = call;                 \
    Py_END_ALLOW_THREADS           \
    if (failed) return PyErr_NoMemory(); \
    Py_RETURN_NONE

// Every field of these is 64 bits wide, so the arguments can be copied over one.
#define READ(type, op)                                                          \
    int64_t fields[sizeof(type) / 8];                                           \
    if (!read_integers(args, given, sizeof(type) / 8, fields)) return NULL;     \
    type op;                                                                    \
    memcpy(&op, fields, sizeof op)

static PyObject *linear(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    int64_t a[9];
    if (!read_integers(args, given, 9, a)) return NULL;
    Linear op = *(const Linear *)a[0];
    memcpy(&op, a + 1, offsetof(Linear, inputs));
    RUN(run_linear(&op));
}

static PyObject *store(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    READ(Attention, op);
    RUN(chosen->store(&op));
}

static PyObject *attend(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    READ(Attention, op);
    RUN(run_attend(&op));
}

static PyObject *blocks(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    READ(Blocks, op);
    RUN(run_blocks(&op));
}

static PyObject *chain(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    READ(Chain, op);
    RUN(run_chain(&op));
}

static PyObject *work(PyObject *module, PyObject *unused) { return Py_BuildValue("dd", (double)read_bytes, (double)operations); }

static PyObject *supported(PyObject *module, PyObject *unused) {
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && i < KERNEL_SETS; i++) {
        if (!all_kernels[i]->supported()) continue;
        PyObject *name = PyUnicode_FromString(all_kernels[i]->name);
        if (!name || PyList_Append(names, name)) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyObject *choose(PyObject *module, PyObject *name) {
    for (size_t i = 0; PyUnicode_Check(name) && i < KERNEL_SETS; i++) {
        if (PyUnicode_CompareWithASCIIString(name, all_kernels[i]->name) || !all_kernels[i]->supported()) continue;
        chosen = all_kernels[i];
        return PyLong_FromVoidPtr((void *)chosen);
    }
    return PyErr_Format(PyExc_ValueError, "this processor cannot run the %R kernels", name);
}

static PyObject *set_threads(PyObject *module, PyObject *count) {
    long threads = PyLong_AsLong(count);
    if (PyErr_Occurred()) return NULL;
    pool_set_threads(threads);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"linear", (PyCFunction)(void (*)(void))linear, METH_FASTCALL, "A Linear's address, and its fields up to residual."},
    {"store", (PyCFunction)(void (*)(void))store, METH_FASTCALL, "The fields of Attention, in order."},
    {"attend", (PyCFunction)(void (*)(void))attend, METH_FASTCALL, "The fields of Attention, in order."},
    {"blocks", (PyCFunction)(void (*)(void))blocks, METH_FASTCALL, "The fields of Blocks, in order."},
    {"chain", (PyCFunction)(void (*)(void))chain, METH_FASTCALL, "The fields of Chain, in order."},
    {"work", work, METH_NOARGS, "The bytes of weights and cache read so far, and the multiplications and additions."},
    {"supported", supported, METH_NOARGS, "The instruction sets that this processor runs, fastest first."},
    {"choose", choose, METH_O, "Selects an instruction set, and returns the address of its Kernels."},
    {"set_threads", set_threads, METH_O, "Sets the pool's size, the calling thread included."},
    {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&definition); }

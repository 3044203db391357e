// The Python face of the kernels. Tensors come as addresses, which ../linear.py and ../attention.py have checked.
#include <Python.h>
#include <string.h>

#include "kernels.h"

static const Kernels *const all_kernels[] = ALL_KERNELS;
#define KERNEL_SETS (sizeof all_kernels / sizeof *all_kernels)
static const Kernels *chosen;
static double read_bytes, operations;  // for the benchmarks; the GIL guards them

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

static PyObject *linear(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    int64_t a[19];
    if (!read_integers(args, given - 1, 19, a)) return NULL;
    Linear op = {(void *)a[0], a[1], a[2], a[3], a[4], (void *)a[5], (void *)a[6], a[7], a[8], a[9], a[10], a[11],
                 (void *)a[12], (void *)a[13], (void *)a[14], a[15], a[16], (void *)a[17], (void *)a[18],
                 PyFloat_AsDouble(args[19])};
    if (PyErr_Occurred()) return NULL;
    const double weight_bytes[] = {4, 2, 1, 0.5 + 1.0 / HALF_GROUP};
    const double weights = op.inputs * op.outputs * (op.activation == SWIGLU ? 2 : 1);
    read_bytes += weights * weight_bytes[op.width], operations += 2 * weights * op.rows;
    RUN(chosen->linear(&op));
}

static Attention attention_of(const int64_t *a) {
    return (Attention){(void *)a[0], a[1], a[2], (void *)a[3], a[4], {(void *)a[5], a[6], a[7], a[8], a[9], a[10]},
                       (void *)a[11]};
}

static PyObject *store(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    int64_t a[12];
    if (!read_integers(args, given, 12, a)) return NULL;
    Attention op = attention_of(a);
    RUN(chosen->store(&op));
}

static PyObject *attend(PyObject *module, PyObject *const *args, Py_ssize_t given) {
    int64_t a[14];
    if (!read_integers(args, given, 14, a)) return NULL;
    Attention op = attention_of(a);
    op.out = (void *)a[12], op.window = a[13];
    for (const Span *span = op.spans; span < op.spans + op.span_count; span++) {
        const double values = 2.0 * min64(span->end, op.window ? op.window : span->end) * op.cache.head_dim;
        read_bytes += values * op.cache.kv_heads * (4 >> op.cache.width), operations += 2 * values * op.heads * span->count;
    }
    RUN(chosen->attend(&op));
}

static PyObject *work(PyObject *module, PyObject *unused) { return Py_BuildValue("dd", read_bytes, operations); }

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
        Py_RETURN_NONE;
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
    {"linear", (PyCFunction)(void (*)(void))linear, METH_FASTCALL, "The fields of Linear, in order."},
    {"store", (PyCFunction)(void (*)(void))store, METH_FASTCALL, "The fields of Attention up to rotation."},
    {"attend", (PyCFunction)(void (*)(void))attend, METH_FASTCALL, "The fields of Attention, in order."},
    {"work", work, METH_NOARGS, "The bytes of weights and cache read so far, and the multiplications and additions."},
    {"supported", supported, METH_NOARGS, "The instruction sets that this processor runs, fastest first."},
    {"choose", choose, METH_O, "Selects an instruction set."},
    {"set_threads", set_threads, METH_O, "Sets the pool's size, the calling thread included."},
    {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&definition); }

"""Triton's interpreter, made to round as tensor cores do, and spared work that checks nothing."""

from dataclasses import replace

from triton.runtime import interpreter


def round_like_tensor_cores(monkeypatch):
    """The interpreter multiplies in full precision, which would hide what the hardware drops."""
    exact_dot = interpreter.InterpreterBuilder.create_dot

    def to_tf32(operand):
        return interpreter.TensorHandle((operand.data.view("i4") & -0x2000).view("f4"), operand.dtype)

    def dot(builder, left, right, *others):
        return exact_dot(builder, to_tf32(left), to_tf32(right), *others)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", dot)


def skip_idle_work(monkeypatch):
    """Together, these two take more than half of the interpreter's time."""
    # It repeats integer arithmetic in 64 bits, for an assertion that only its debug mode makes.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=builder.options.debug))

    # It patches triton.language anew at each call of a helper, where once per launch and module is enough.
    patch_language, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    patched = set()

    def patch_once(function):
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch_language(function)

    def launch_afresh(executor, *arguments, **named):
        patched.clear()
        return launch(executor, *arguments, **named)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)

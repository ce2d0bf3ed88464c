"""Orders the uses of each variable within a step.

A traced graph runs an op as soon as its inputs are there. So an assignment that needs little, such as that of the next
global step, could overtake the reads from which the learning rate is computed.
"""

from collections.abc import Collection, Iterable

import tensorflow as tf

from bertune import tf_internals


def ancestors(
    ops: Iterable[tf.Operation], ends: Collection[tf.Operation] = (), with_control_inputs: bool = True
) -> set[tf.Operation]:
    """`ops` and all that they wait for, short of `ends`."""
    waiting, found = list(ops), set[tf.Operation]()
    while waiting:
        if (op := waiting.pop()) not in found and op not in ends:
            found.add(op)
            waiting += [*(x.op for x in op.inputs), *(op.control_inputs if with_control_inputs else ())]
    return found


def is_free_read(op: tf.Operation) -> bool:
    """Whether it reads a variable and waits for nothing."""
    return op.type == "ReadVariableOp" and not op.control_inputs and op.inputs[0].op.type == "Placeholder"


def order_writes(graph: tf.Graph, updates: Iterable[tf.Operation], gradients: Iterable[tf.Tensor]) -> None:
    """Makes each write that `updates` need wait for its variable's free reads, and for its needed uses built before.

    What lies before `gradients` is left out, since an update that is cut off there would compute it again.
    """
    needed = ancestors(updates, {x.op for x in gradients})
    place = {op: number for number, op in enumerate(graph.get_operations())}
    handles = {x.ref() for op in needed if op.type != "ReadVariableOp" for x in op.inputs if x.dtype == tf.resource}
    for handle in handles:
        uses = sorted(set(handle.deref().consumers()), key=place.__getitem__)
        # Once rows are gathered from a variable, each read copies all of it, so an idle read must stay idle.
        is_gathered = any(op.type == "ResourceGather" for op in uses)
        earlier = [op for op in uses if is_free_read(op) and (op in needed or not is_gathered)]
        for op in uses:
            if op in needed and not is_free_read(op):
                # A branch, a loop or a call that is given the variable may write it too.
                if op.type not in ("ReadVariableOp", "ResourceGather"):
                    tf_internals.add_control_inputs(op, [x for use in earlier for x in _ends_of(use)])
                earlier.append(op)


def _ends_of(use: tf.Operation) -> list[tf.Operation]:
    """A branch or a loop counts as run once it has started. Only its results show that it has read the variable."""
    if use.type not in ("If", "While", "Case"):
        return [use]
    with use.graph.as_default():
        return [use, *(tf.identity(x).op for x in use.outputs if x.consumers() and x.dtype != tf.resource)]

"""The internals of TensorFlow and tensorboard still behave as ngraph expects."""

import pytest

from ngraph.support.third_party.tensorflow import (
    control_output_names,
    function_inputs,
    import_graph_protos,
    is_concrete_function,
    read_reference_variables,
)


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def test_tensorboard_has_tensorflows_protobuf_classes():
    pytest.importorskip("tensorboard")
    protos = import_graph_protos()
    graph = protos.graph_def(node=[{"name": "x", "op": "Placeholder"}])
    data = protos.meta_graph_def(graph_def=graph).SerializeToString()
    assert protos.meta_graph_def.FromString(data).graph_def == graph
    assert protos.data_type.Name(1) == "DT_FLOAT"
    assert protos.data_type.Name(101) == "DT_FLOAT_REF"


def test_only_a_traced_function_is_concrete(tf):
    function = tf.function(lambda x: x)
    assert not is_concrete_function(function)
    assert is_concrete_function(function.get_concrete_function(tf.TensorSpec([])))


def test_arguments_are_told_from_captured_variables_and_tensors(tf):
    weight = tf.Variable(2.0)
    offsets = tf.range(1000.0)  # TensorFlow would make a small tensor a constant of the graph.
    function = tf.function(lambda x: x * weight + offsets).get_concrete_function(tf.TensorSpec([]))
    inputs = function_inputs(function)
    assert inputs.arguments == ["x"]
    [(variable_name, variable)] = inputs.variables.items()
    [(tensor_name, tensor)] = inputs.tensors.items()
    assert variable is weight
    assert tensor is offsets
    for name in (variable_name, tensor_name):
        assert function.graph.get_operation_by_name(name).type == "Placeholder"


def test_an_assignment_is_a_control_output(tf):
    count = tf.Variable(0)

    @tf.function
    def increment():
        count.assign_add(1, read_value=False)

    function = increment.get_concrete_function()
    [name] = control_output_names(function)
    assert function.graph.get_operation_by_name(name).type == "AssignAddVariableOp"


def test_the_variables_of_a_tensorflow_1_saved_model_are_read(tf, tmp_path):
    v1 = tf.compat.v1
    folder = str(tmp_path / "model")
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [])
        weight = v1.Variable(2.0, name="weight", use_resource=False)
        session.run(weight.initializer)
        v1.saved_model.simple_save(session, folder, {"x": x}, {"y": x * weight})
    loaded = tf.saved_model.load(folder)
    function = loaded.signatures["serving_default"]
    references = {"weight": function.graph.get_tensor_by_name("weight:0")}
    assert read_reference_variables(function, references)["weight"].numpy() == 2


def test_another_function_cannot_read_reference_variables(tf):
    function = tf.function(lambda: tf.constant(1)).get_concrete_function()
    assert read_reference_variables(function, {}) is None

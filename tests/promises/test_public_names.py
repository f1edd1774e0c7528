"""Today's public names and hooks, exactly. Each is a promise once it is released, so add one only on purpose."""

import importlib

import pytest

from tests.promises import surface

PUBLIC = {
    "onnxport": """
        Builder InputError MismatchError NotVerifiedError OnnxportError PluginError Program RejectedInputError Report
        GradientProgram UnsupportedError Value compare export hookimpl record translates verify
    """,
    "onnxport.plugin": """
        Array Capture Check Component Dim Dynamic Framework InputSpec Operand Pass Reference Runtime Size Step
        Translator arguments_of call_factory ceil_divide dynamic_dimensions flag input_specs maximum minimum product
        refuses source_node static translators_in Autograd Importer Training import_onnx
        Bundle Differentiable Drawing Finding Nudgeable OnDevices PassContext Placed Precise Probe SecondOpinion Target
        capture export_bundle Library Request export_folder verify_folder
    """,
    "onnxport.passes": """
        apply_rules attributes_of bodies discard forward is_used known_dims layer_of new_constant node_like only_user
        operand optional record_merge replace_node same_shape set_input small_array source_of standard_nodes substitute
        take_over expand_node fold_constants refuse_nodes
    """,
    "onnxport.workers": """Download Worker WorkerRuntime""",
    "onnxport.testing": """FrameworkConformance RuntimeConformance assert_parity""",
    "onnxport.functions": """
        airy_ai argmax argmin at_least atan2 bessel_i bessel_j bessel_k bessel_y cbrt cholesky contract copysign
        cubic_weights cumprod determinant digamma einsum erfc erfcx erfinv expm1 floor_divide fmod gamma gcd
        householder_apply householder_factor hurwitz_zeta hypot identity_matrix incomplete_gamma integer_power inverse
        is_finite lcm lgamma log1p log_base log_normal_cdf logaddexp lu_factor lu_solve matrix_diagonal matrix_exp
        normal_quantile polynomial pseudo_inverse qr reduce reduce_all reduce_any reduce_max reduce_min reduced_count
        remainder round_half_away search_sorted sign_and_log_determinant signbit singular_values solve
        solve_triangular sort svd symmetric_eigen symmetric_eigenvalues trunc variance
    """,
    "onnxport_diffusers": """export verify""",
    "onnxport_mxnet": """export_model get_model_metadata import_model apply_op""",
    "onnxport_mxnet.backend": """Backend BackendRep is_compatible prepare run_model run_node supports_device""",
    "onnxport_thinc": """ProgramWrapper""",
    "onnxport_torch": """export""",
    "onnxport_torch.libraries": """from_array quiet safe_loading sum_of to_array""",
    "onnxport_transformers": """export verify""",
}
HOOKS = (
    "capture checks commands components frameworks judge libraries outline passes probes reference runtimes targets "
    "translators"
)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_these(name):
    if name in ("onnxport_thinc", "onnxport_torch", "onnxport_torch.libraries"):
        pytest.importorskip(name.removeprefix("onnxport_").partition(".")[0])
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(hasattr(module, each) for each in module.__all__)


def test_the_hooks_are_these():
    assert sorted(name.removeprefix("onnxport_") for name in surface.hooks()) == sorted(HOOKS.split())

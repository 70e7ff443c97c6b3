"""The file format: every record and field that a saved model can hold.

The names in quotes, and the keywords, are the file's and belong to the format version. To rename an
attribute, keep the file's name as a keyword: ``coef="new_attribute"``. Any other change needs a new
version and a step in `migrations`.
"""

from svcr_stats.classical.aft import AFTModel, AFTOptions
from svcr_stats.data.matrix import MatrixDesign
from svcr_stats.distributions.delta import LevelErrors
from svcr_stats.distributions.family import SplineDistribution
from svcr_stats.distributions.spline import Bend, Spline
from svcr_stats.distributions.states import Graph
from svcr_stats.distributions.warps import FrailtyMixture, Strata
from svcr_stats.error_model.model import ErrorModel, Spread
from svcr_stats.formula.design import Encoding, FormulaDesign
from svcr_stats.formula.values import Contrast
from svcr_stats.hypotheses.profile import Profile
from svcr_stats.hypotheses.small_studies import SavedTests
from svcr_stats.inference.doubts import UnseenSpread, UnsureRounding
from svcr_stats.inference.few_events import CountRegion, LikelihoodRegion
from svcr_stats.inference.group_effects import GroupEffects, VarianceComponent
from svcr_stats.inference.misfit import Misfit
from svcr_stats.inference.records import Covariance, Diagnostics, ErrorInfo, FitInfo
from svcr_stats.inference.uncertainty import Posterior, Uncertainty
from svcr_stats.kernels import functions as kernels
from svcr_stats.kernels.expansion import KernelExpansion
from svcr_stats.kernels.learned import Indicators, Learned
from svcr_stats.kernels.open_scaling import LevelValues, OpenScaling
from svcr_stats.kernels.products import Cosines, Levels, Product
from svcr_stats.kernels.surfaces import Surface, Warp
from svcr_stats.models.predictive import PredictiveModel
from svcr_stats.models.svcr import SVCRModel
from svcr_stats.samples.info import DataInfo
from svcr_stats.samples.sample import Provenance, Term, Unforeseen, Variable
from svcr_stats.samples.scaling import Scaling
from svcr_stats.samples.since import WithSince
from svcr_stats.specification.identification import Identification

VERSION = 5


class RecordType:
    """A record's class, and the attribute that each of the file's fields is held in."""

    def __init__(self, cls: type, fields: str = "", /, **renamed: str) -> None:
        self.cls = cls
        self.attributes = {name: name for name in fields.split()} | renamed


RECORDS = {
    "model": RecordType(
        SVCRModel,
        "design info expansion errors error_info uncertainty covariance diagnostics tuning "
        "importance smooths groups score_tests inconstant misfit doubts heterogeneity",
    ),
    "aft_model": RecordType(
        AFTModel,
        "design data options identification estimates spread llf aic converged notes tuning region "
        "ties steps doubts unit_sd heterogeneity",
        covariance="joint",
    ),
    "aft_options": RecordType(AFTOptions, "dist scale spread rounding"),
    "competing_risks": RecordType(
        PredictiveModel, "causes data graph", fits="transitions", covariance="joint"
    ),
    "graph": RecordType(
        Graph,
        "states sources targets resets outcomes first is_timed is_history event_times censored",
    ),
    # How new data become columns. `state` is keyed by `formula.syntax.Node.key`.
    "formula_design": RecordType(
        FormulaDesign,
        "encodings blocks offsets state variables fills_missing functions",
        spread="auxiliary",
    ),
    "matrix_design": RecordType(
        MatrixDesign, "columns terms named has_offset ranges", spread="auxiliary"
    ),
    "with_since": RecordType(WithSince, "base name constant usual"),
    "encoding": RecordType(Encoding, "text is_column width levels contrast is_numbered is_open"),
    "contrast": RecordType(Contrast, "name reference"),
    "variable": RecordType(Variable, "typical levels low high kind"),
    "term": RecordType(Term, "name columns categorical function levels"),
    # What the summary prints.
    "fit_info": RecordType(
        FitInfo,
        "data kernel gamma degree coef0 C how_chosen criterion epsilon debias standardize solver "
        "errors_held_out support_vectors objective duality_gap trouble rounding",
    ),
    "data_info": RecordType(
        DataInfo,
        "provenance log rows subjects by_kind events clusters earliest follow_up filled_cells "
        "late first_entry column_ranges repeats changing",
    ),
    "provenance": RecordType(
        Provenance,
        "formula response is_time unit event_code left_out events_at_zero fills_missing rows_given "
        "spread_formula weight_type weight_type_is_guessed in_pieces cause states starts istate "
        "clock transition landmarks fills_by_default",
    ),
    "error_info": RecordType(ErrorInfo, "description rounding spike unknown quantile steps"),
    "diagnostics": RecordType(
        Diagnostics,
        "loglik parameters expected_events aae rank_score extrapolated extrapolated_below held_out",
    ),
    "misfit": RecordType(Misfit, "ends centres estimates variances"),
    "covariance": RecordType(Covariance, "matrix notes df", stretch_sd="unit_sd"),
    "score_tests": RecordType(SavedTests, "z profiles of_terms of_all_terms"),
    "profile": RecordType(Profile, "values z"),
    # The fitted function.
    "kernel_expansion": RecordType(KernelExpansion, "scaling kernel points coef intercept levels"),
    "group_effects": RecordType(
        GroupEffects, "name term kind levels column effects se spreads component"
    ),
    "variance_component": RecordType(VarianceComponent, "sd lower upper statistic pvalue"),
    "scaling": RecordType(Scaling, "mean centre scale"),
    "linear_kernel": RecordType(kernels.Linear),
    "polynomial_kernel": RecordType(kernels.Polynomial, "degree gamma coef0"),
    "rbf_kernel": RecordType(kernels.Rbf, "gamma"),
    "additive_kernel": RecordType(kernels.Additive, "gamma terms"),
    "clinical_kernel": RecordType(kernels.Clinical, "terms"),
    "precomputed_kernel": RecordType(kernels.Precomputed),
    "learned_kernel": RecordType(Learned, "lines surfaces factors products"),
    "open_scaling": RecordType(
        OpenScaling, "mean centre scale factors units shifts flagged missing"
    ),
    "level_values": RecordType(LevelValues, "column values"),
    "product": RecordType(Product, "axes orders amplitudes highest"),
    "cosines": RecordType(Cosines, "warp means"),
    "levels": RecordType(Levels, "columns shares"),
    "indicators": RecordType(Indicators, "columns matrix"),
    "surface": RecordType(Surface, "warps landmarks projection mean"),
    "warp": RecordType(Warp, "column knots values"),
    # The errors about it, and the confidence limits.
    "error_model": RecordType(
        ErrorModel,
        "distribution unit spread bend log_rank_share strata pivot unforeseen",
        blur="mixture",
    ),
    "unforeseen": RecordType(Unforeseen, "if_new if_missing"),
    "error_distribution": RecordType(SplineDistribution, "knots width slopes tail"),
    "spread": RecordType(Spread, "columns centre low high coef reference"),
    "bend": RecordType(Bend, "spline origin"),
    "strata": RecordType(Strata, "column spline log_slopes pivots", lifts="pivot_shifts"),
    "blur": RecordType(FrailtyMixture, "columns variances spline correction of_rates"),
    "level_errors": RecordType(LevelErrors, "column loadings own", stretch="log_scale_sd"),
    "spline": RecordType(Spline, "knots width slopes"),
    "uncertainty": RecordType(
        Uncertainty, "covariance scaling identification surfaces posterior df levels events"
    ),
    "unseen_spread": RecordType(UnseenSpread, "spread seen anchor"),
    "unsure_rounding": RecordType(UnsureRounding, "sd step log"),
    "count_region": RecordType(CountRegion, "shifts z"),
    "likelihood_region": RecordType(LikelihoodRegion, "roots taus alphas covariances third"),
    "identification": RecordType(Identification, "scaling null_space notes separating"),
    "posterior": RecordType(
        Posterior, "scaling kernel landmarks whitening mean root prior unforeseen levels"
    ),
}

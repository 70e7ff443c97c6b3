predict.svcr <- function(object, newdata = NULL,
                         type = c("time", "link", "quantile", "survival", "rmst", "response", "lp",
                                  "linear", "uquantile", "terms", "hazard", "cumulative_hazard", "risk", "mean",
                                  "count"),
                         p = c(0.1, 0.9), times = NULL, given = NULL, horizon = NULL,
                         level = NULL, start = NULL, id = NULL, se.fit = FALSE, terms = NULL, within = NULL,
                         hold = FALSE, ...) {
  refuse_dots(...)
  type <- match.arg(type)
  kind <- switch(type, response = "time", lp = , linear = , terms = "link", uquantile = "quantile", type)
  check_options(type, kind, p, missing(p), terms, level, se.fit)
  options <- list(times = times, given = given, horizon = horizon, within = within, start = start, id = id)
  options$hold <- if (hold) TRUE
  options$q <- if (kind == "quantile") p
  fit <- predicted(object, newdata, kind, options, level)
  if (!is.null(level)) return(fit)
  if (type == "terms") return(term_effects(object, newdata, terms, se.fit))
  found <- c(list(fit = fit), if (se.fit) list(se.fit = prediction_se(fit, object, newdata, kind, options)))
  if (type == "uquantile" && object$log) found <- list(fit = log(fit), se.fit = found$se.fit / fit)
  if (kind == "quantile") found <- lapply(found[seq_len(1 + se.fit)], as_survreg_shapes)
  if (se.fit) found else found$fit
}

check_options <- function(type, kind, p, is_default_p, terms, level, se.fit) {
  if (!is_default_p && kind != "quantile") refuse("p needs type = \"quantile\".")
  if (!all(p > 0 & p < 1)) refuse("p must lie strictly between 0 and 1.")
  if (!is.null(terms) && type != "terms") refuse("terms needs type = \"terms\".")
  if (!is.null(level) && (se.fit || kind == "link" || type == "uquantile")) {
    refuse("level is for the types time, quantile, survival, risk, rmst, mean, count and hazards, in place of se.fit.")
  }
}

prediction_se <- function(fit, object, newdata, kind, options) {
  fit[] <- if (kind == "link") {
    padded(ask_python("link_se", saved = object$saved, new = new_rows(object, newdata)$sent), object, newdata)
  } else {
    matrix(predicted(object, newdata, kind, options, 0.95)$se, NROW(fit), byrow = TRUE)
  }
  fit
}

# A vector, for one row or one p.
as_survreg_shapes <- function(x) if (min(dim(x)) > 1) x else if (ncol(x) == 1) setNames(c(x), rownames(x)) else c(x)

predicted <- function(object, newdata, type, options, level) {
  options <- Filter(Negate(is.null), options)
  new <- new_rows(object, newdata)
  gone <- if (is.null(newdata)) object$na.action
  for (name in intersect(names(options), c("given", "horizon", "within"))) {
    values <- column_or_values(options[[name]], newdata)
    # A value for each row of a padded result has one for the rows that were left out, too.
    options[[name]] <- if (length(gone) && length(values) == length(new$rows) + length(gone)) values[-gone] else values
  }
  if (length(path <- unlist(options[c("start", "id")]))) {
    if (!is.character(path) || !all(path %in% names(newdata))) refuse("start and id must name columns of newdata.")
    if (is.null(new$sent$frame)) new$sent$frame <- pack(as.data.frame(newdata)[path])
    new$rows <- if (is.null(options$id)) "1" else as.character(unique(newdata[[options$id]]))
  }
  found <- ask_python("predict", saved = object$saved, new = new$sent, type = type, level = level, options = options)
  if (!is.null(level)) return(by_row(unpack(found$limits), napredict(gone, setNames(seq_along(new$rows), new$rows))))
  if (is.null(found$at)) return(napredict(gone, setNames(found$values, new$rows)))
  napredict(gone, `dimnames<-`(found$values, list(new$rows, found$at)))
}

# A table of limits, with the name of each row. Those that are NA in `at` keep only their times.
by_row <- function(limits, at) {
  each <- nrow(limits) / sum(!is.na(at))
  table <- limits[rep(at - 1, each = each) * each + seq_len(each), , drop = FALSE]
  if (each > 1) for (name in intersect(names(limits), c("q", "time"))) table[[name]] <- limits[seq_len(each), name]
  data.frame(row = rep(names(at), each = each), table, row.names = NULL)
}

# How far each term moves the linear predictor from where every column is at its mean.
term_effects <- function(object, newdata, wanted, se.fit) {
  if (is.null(object$terms)) refuse("type = \"terms\" needs a fit that was made in R.")
  new <- new_rows(object, newdata)
  places <- setNames(seq_along(labels(object$terms)), labels(object$terms))
  if (!is.null(wanted)) places <- places[wanted]
  if (anyNA(places)) refuse("terms must be among ", toString(labels(object$terms)), ".")
  each <- lapply(places, function(k) {
    x <- matrix(colMeans(object$x, na.rm = TRUE), length(new$rows) + 1, ncol(object$x), byrow = TRUE)
    x[-1, object$assign == k] <- new$sent$x[, object$assign == k]
    found <- ask_python("basis", saved = object$saved, new = for_location(object, x))
    variance <- rowSums(sweep(found$loadings, 2, found$loadings[1, ])^2) + found$own
    list(fit = found$f[-1] - found$f[1], se.fit = sqrt(variance[-1]))
  })
  both <- lapply(c(fit = "fit", se.fit = "se.fit"), function(part) {
    values <- as.double(unlist(lapply(each, `[[`, part)))
    padded(matrix(values, length(new$rows), dimnames = list(new$rows, names(places))), object, newdata)
  })
  if (se.fit) both else both$fit
}

survfit.svcr <- function(formula, newdata, conf.int = 0.95, times = NULL, start.time = NULL, se.fit = TRUE,
                         conf.type = "logit", ...) {
  refuse_dots(...)
  if (!conf.type %in% c("logit", "none")) refuse("conf.type must be \"logit\" or \"none\".")
  has_limits <- se.fit && conf.int > 0 && conf.type != "none"
  if (is.logical(conf.int) || !has_limits) conf.int <- 0.95
  if (missing(newdata)) {
    if (length(formula$term_names)) refuse("Give newdata, a row a curve. For the mean curve, see svcr_marginal().")
    newdata <- data.frame(row.names = "1", .none = 0)
  }
  counts <- counts_at_risk(formula, times, c(start.time, -Inf)[1])
  limits <- predict(formula, newdata, "survival", times = counts$time, given = start.time, level = conf.int)
  curves <- with(limits, list(surv = survival, std.err = se / survival, lower = ci_lower, upper = ci_upper))
  if (nrow(newdata) > 1) curves <- lapply(curves, matrix, length(counts$time), dimnames = list(NULL, rownames(newdata)))
  structure(c(
    counts, curves["surv"], list(cumhaz = -log(curves$surv)),
    if (se.fit) list(std.err = curves$std.err, logse = TRUE, std.chaz = curves$std.err),
    if (has_limits) c(curves[c("lower", "upper")], list(conf.type = "logit", conf.int = conf.int)),
    start.time = start.time, list(newdata = newdata, call = `[[<-`(match.call(), 1, quote(survfit)))
  ), class = c("survfitcox", "survfit"))
}

# Left or interval censoring is counted at the middle of its interval, or at its one end.
counts_at_risk <- function(object, times, first) {
  rows <- scored_rows(object, NULL)
  y <- rows$y
  if (attr(y, "type") == "left") y <- Surv(y[, 1])
  if (attr(y, "type") == "interval") y <- Surv(ifelse(y[, 3] == 3, (y[, 1] + y[, 2]) / 2, y[, 1]), y[, 3] > 0)
  counts <- survfit(y ~ 1, weights = rows$weights, se.fit = FALSE)
  if (!is.null(times)) counts <- summary(counts, times = sort(times), extend = TRUE)
  c(n = nrow(y), lapply(unclass(counts)[c("time", "n.risk", "n.event", "n.censor")], `[`, counts$time >= first))
}

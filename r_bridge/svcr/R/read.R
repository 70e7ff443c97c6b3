# R reads the formula, and Python is handed plain arrays.

# `is_open` is for the learned kernel, which takes missing values and new levels.
read_model <- function(call, caller, contrasts, missing, weight_type, spread = NULL, is_open = FALSE) {
  if (identical(missing, "auto") && !(is_open && is.null(call$na.action))) missing <- "drop"
  if (!is.language(spread)) spread <- NULL
  scope <- list2env(list(.data = eval(call$data, caller)), parent = caller)
  whole <- model_terms(call, caller, scope$.data)
  special <- special_terms(whole)
  everything <- formula(whole)
  everything[[3]] <- without_frailties(everything[[3]])
  apart <- spread_labels(spread)
  for (term in c(lapply(apart, str2lang), special$groups)) everything[[3]] <- call("+", everything[[3]], term)
  frame <- whole_frame(call, everything, missing, scope)
  cluster <- if (length(special$cluster)) variables(whole)[[special$cluster]]
  refuse_inexact(frame, if (!is.null(cluster)) place_in(frame, cluster))
  own <- c(setdiff(labels(whole), special$labels), spelt(whole)[attr(whole, "offset")])
  kept <- c(some_columns(frame, own, contrasts, whole[[2]], is_open && !length(special$groups)), list(
    is_open = is_open,
    formula = formula(whole), na.action = attr(frame, "na.action"), rows = rownames(frame),
    offset = model.offset(frame), weights = model.weights(frame), y = model.response(frame),
    spread = columns_apart(frame, apart, special$groups),
    variables = kept_variables(frame, everything, scope$.data, is.null(call$subset))
  ))
  kept$used <- seq_len(nrow(frame) + length(kept$na.action))
  if (length(kept$na.action)) kept$used <- kept$used[-kept$na.action]
  data <- c(as_sent(kept, frame, cluster, spread), missing = missing, weight_type = weight_type)
  if (!is.null(cluster) && (identical(data$kind, "mcounting") || !is.null(call$landmarks))) {
    call$na.action <- NULL
    data <- with_every_event(data, if (length(kept$na.action)) whole_frame(call, everything, "mean", scope) else frame,
                             cluster)
  } else if (!is.null(call$istate)) {
    refuse("istate needs Surv(start, stop, event) with a factor for the event, and cluster(id).")
  }
  names(frame)[vapply(special$groups, place_in, 0L, frame = frame)] <- sub("^strata", "stratum", names(special$groups))
  all_rows <- function() {
    if (is.data.frame(scope$.data)) return(rownames(scope$.data))
    as.character(seq_len(NROW(eval(whole[[2]], scope$.data, environment(whole)))))
  }
  list(data = data, kept = c(kept, list(model = frame)), all_rows = all_rows)
}

# A row that lacks a covariate is not fitted, but its event still decides the state of the next.
with_every_event <- function(data, frame, cluster) {
  data$y <- response(model.response(frame))$values
  data$cluster <- numbered(frame[[place_in(frame, cluster)]])
  data$subjects <- as.character(na.omit(unique(frame[[place_in(frame, cluster)]])))
  if (!is.null(frame[["(istate)"]])) data$history <- list(istate = pack(as.factor(frame[["(istate)"]])))
  data
}

model_terms <- function(call, caller, data) {
  # terms() needs only the names, and would try to coerce the columns.
  others <- setdiff(names(data), c(all.vars(call$entry), all.vars(call$istate), all.vars(call$cluster)))
  if (is.list(data)) data <- list2DF(as.list(setNames(others, others)))
  whole <- terms(as.formula(eval(call$formula, caller), env = caller), data = data)
  if (!is.null(call$cluster)) whole <- terms(update(formula(whole), bquote(. ~ . + cluster(.(call$cluster)))))
  if (any(is_smooth <- vapply(variables(whole), called, "") == "s")) {
    if (any(attr(whole, "order")[colSums(attr(whole, "factors")[is_smooth, , drop = FALSE]) > 0] > 1)) {
      refuse("s() must be a term of its own. For a surface, write s(x, z).")
    }
    # Ahead of mgcv's s(), if that is attached. Its body uses base R alone, so a saved fit keeps it.
    environment(whole) <- list2env(list(s = `environment<-`(smooth_term, baseenv())), parent = environment(whole))
  }
  if (!attr(whole, "response")) refuse("The formula needs a response.")
  if (!attr(whole, "intercept")) refuse("The intercept cannot be removed. Leave out the '- 1'.")
  whole
}

# One model frame for the formula, the spread and the groupings, so that all have the same rows.
whole_frame <- function(call, formula, missing, scope) {
  framing <- call[c(1, match(c("weights", "subset", "na.action", "entry", "istate"), names(call), 0))]
  framing[[1]] <- quote(stats::model.frame)
  framing[c("formula", "data", "drop.unused.levels")] <- list(formula, quote(.data), TRUE)
  if (missing != "drop") {
    if (!is.null(framing$na.action)) refuse("Give na.action or missing, not both.")
    framing$na.action <- quote(stats::na.pass)
  }
  # na.omit() copies the whole frame even if it has nothing to omit.
  if (is.null(framing$na.action) && identical(getOption("na.action"), "na.omit")) {
    framing$na.action <- function(frame) if (anyNA(frame)) na.omit(frame) else frame
  }
  if (is.null(framing$subset)) refuse_lost_blanks(formula[[2]], scope$.data)
  for (name in intersect(c(all.vars(formula), all.vars(call$weights)), names(scope$.data))) {
    if (inherits(scope$.data[[name]], "integer64")) {
      refuse(name, " is an integer64, which a model frame misreads. Convert it with as.character or as.numeric.")
    }
  }
  frame <- withCallingHandlers(eval(framing, scope), warning = function(w) refuse_lost_rows(w, framing, scope))
  for (name in names(Filter(function(x) inherits(x, "coxph.penalty"), unclass(frame)))) {
    refuse(name, " is not supported: its penalty is not this model's. For a curve use s().")
  }
  frame
}

place_in <- function(frame, call) match(deparse1(call, backtick = TRUE), spelt(attr(frame, "terms")))

# The columns of some of a frame's terms, and the recipe for them. drop.terms() would lose the
# offsets, and the state of a spline.
some_columns <- function(frame, labels, contrasts, response, may_number = FALSE) {
  all <- attr(frame, "terms")
  terms <- terms(reformulate(c("1", labels), response, env = environment(all)))
  at <- match(spelt(terms), spelt(all))
  terms <- structure(terms, predvars = attr(all, "predvars")[c(1, 1 + at)], dataClasses = attr(all, "dataClasses")[at])
  xlevels <- .getXlevels(terms, frame)
  has_dummies <- lengths(xlevels) %in% 2:most_dummies | names(xlevels) %in% crossed(terms)
  numbered <- if (may_number) xlevels[!has_dummies]
  frame[names(numbered)] <- Map(function(x, levels) match(x, levels) - 1, frame[names(numbered)], numbered)
  x <- model.matrix(terms, frame, contrasts[!names(contrasts) %in% names(numbered)])
  list(
    terms = terms, xlevels = xlevels, numbered = numbered, contrasts = attr(x, "contrasts"),
    x = x[, -1, drop = FALSE], assign = attr(x, "assign")[-1]
  )
}

# As in Python: with more levels than this, the learned kernel is given their numbers, from 0. And
# this is what a factor's columns hold for a new level.
most_dummies <- 30
new_level <- pi / 8

# The frame's names for the variables that are in some interaction.
crossed <- function(terms) {
  if (!length(labels(terms))) return(NULL)
  is_crossed <- rowSums(attr(terms, "factors")[, attr(terms, "order") > 1, drop = FALSE]) > 0
  names(attr(terms, "dataClasses"))[is_crossed]
}

# The label of the term that is this variable of the frame alone.
label_of <- function(names, terms) spelt(terms)[match(names, names(attr(terms, "dataClasses")))]

# Those that have no coefficient: the spread's, and then each grouping's level, from 0.
columns_apart <- function(frame, labels, groups) {
  if (!length(c(labels, groups))) return(NULL)
  apart <- some_columns(frame, labels, NULL, NULL)
  for (name in names(groups)) {
    values <- droplevels(frame[[place_in(frame, groups[[name]])]])
    apart$groups[[name]] <- list(call = groups[[name]], levels = levels(values))
    apart$x <- cbind(apart$x, matrix(as.integer(values) - 1, dimnames = list(NULL, name)))
    apart$assign <- c(apart$assign, length(labels(apart$terms)) + length(apart$groups))
  }
  apart
}

# The covariates as the user gave them, on the frame's rows.
kept_variables <- function(frame, formula, data, has_all_rows) {
  names <- all.vars(formula[[3]])
  if (is.data.frame(data)) {
    given <- as.data.frame(data)[intersect(names, names(data))]
    if (has_all_rows && nrow(given) == nrow(frame)) return(given)
    both <- lapply(list(frame, given), attr, "row.names") # numbers as a rule, which are quicker than text
    return(given[match(both[[1]], both[[2]]), , drop = FALSE])
  }
  # As within with(), where mice fits its copies.
  found <- if (has_all_rows) mget(names, environment(formula), ifnotfound = list(NULL), inherits = TRUE)
  found <- Filter(function(x) is.atomic(x) && length(x) == nrow(frame) + length(attr(frame, "na.action")), found)
  if (length(found)) list2DF(found)[setdiff(seq_along(found[[1]]), attr(frame, "na.action")), , drop = FALSE]
}

# Rows that R left out go back in as missing, so that the summary counts them.
as_sent <- function(kept, frame, cluster, spread) {
  at <- if (length(kept$na.action)) match(seq_len(nrow(frame) + length(kept$na.action)), kept$used) else TRUE
  padded <- function(x) if (anyNA(at)) x[at, , drop = FALSE] else x
  columns <- function(part) {
    terms <- split(seq_along(part$assign), match(part$assign, unique(part$assign)))
    names(terms) <- c(labels(part$terms), names(part[["groups"]]))[unique(part$assign)]
    list(x = padded(part$x), columns = as.character(colnames(part$x)), terms = terms)
  }
  y <- response(kept$y)
  left <- kept$formula[[2]]
  if (called(left) %in% c("Surv", "Interval")) left <- left[[2 + grepl("counting", y$censoring)]]
  rows <- attr(frame, "row.names")
  c(columns(kept), list(
    y = padded(y$values), kind = y$censoring, states = y$states, response = deparse1(left),
    rows = if (anyNA(at)) replace(rows[at], is.na(at), as.vector(names(kept$na.action), typeof(rows))) else rows,
    entry = if (!is.null(frame[["(entry)"]])) as.double(frame[["(entry)"]])[at],
    weights = kept$weights[at], offset = kept$offset[at], formula = deparse1(kept$formula),
    cluster = if (!is.null(cluster)) numbered(frame[[place_in(frame, cluster)]])[at],
    cluster_name = deparse1(cluster[[2]]), is_open = if (kept$is_open) TRUE,
    numbered = if (length(kept$numbered)) setNames(kept$numbered, label_of(names(kept$numbered), kept$terms)),
    spread = if (!is.null(kept$spread)) c(columns(kept$spread), list(
      formula = if (is.null(spread)) "" else deparse1(spread),
      levels = if (length(kept$spread$groups)) lapply(kept$spread$groups, `[[`, "levels")
    ))
  ))
}

numbered <- function(x) match(x, na.omit(unique(x)))

response <- function(y) {
  if (inherits(y, "Surv")) return(pack_surv(y))
  if (!is.numeric(y) || !(NCOL(y) == 1 || identical(colnames(y), c("lower", "upper")))) {
    refuse("The response must be Surv(...), Interval(lower, upper) or a number.")
  }
  list(values = matrix(as.double(y), NROW(y)), censoring = "bounds")
}

# A blank remark that was read as NA would take its row out of the fit.
refuse_lost_blanks <- function(left, data) {
  if (any(c("is.na", "%in%") %in% all.names(left))) return()
  for (name in intersect(all.vars(left), names(data))) {
    x <- data[[name]]
    if (!(is.character(x) || is.factor(x)) || !anyNA(x)) next
    codes <- unique(as.character(na.omit(x)))
    if (length(codes) == 1 || any(grepl("^[^[:alnum:]]", codes)) || mean(is.na(x)) > 0.2) {
      refuse(
        name, " is missing in ", sum(is.na(x)), " rows, which the response would leave out. If NA means ",
        "no remark, compare with %in%. If it means unknown, say subset = !is.na(", name, ")."
      )
    }
  }
}

# A double cannot tell long identifiers apart.
refuse_inexact <- function(frame, cluster) {
  for (name in names(frame)) {
    x <- frame[[name]]
    numbers <- if (name %in% names(frame)[cluster] && is.double(x)) x
    if (is.factor(x)) numbers <- suppressWarnings(as.numeric(grep("^[0-9.]+e[+]", levels(x), value = TRUE)))
    if (inherits(x, "integer64") || any(abs(numbers + 0) >= 2^53, na.rm = TRUE)) {
      refuse(name, " has numbers too long to be held exactly. Read the column as text.")
    }
  }
}

# Surv() turns a status of 0/1/2 into missing values with only a warning, and the rows would vanish.
refuse_lost_rows <- function(w, framing, scope) {
  surv <- conditionCall(w)
  if (called(surv) != "Surv") return()
  if (!grepl("Stop time", conditionMessage(w))) {
    refuse(
      deparse1(surv), ": ", conditionMessage(w), ". Correct those rows, or say which status is the event, as in ",
      "Surv(time, status == 2). If the events compete, give a factor whose first level is censoring, as in ",
      "Surv(time, factor(status))."
    )
  }
  ends <- match.call(Surv, surv)
  framing$formula[[2]] <- bquote(I(.(ends$time2) <= .(ends$time)))
  framing$na.action <- quote(stats::na.pass)
  chosen <- eval(framing, scope)
  empty <- rownames(chosen)[which(chosen[[1]])]
  if (!length(empty)) invokeRestart("muffleWarning") # the subset has left them out
  refuse(
    deparse1(surv), ": stop is not after start in ", length(empty), " rows, the first being ",
    toString(utils::head(empty, 4)), ". Correct them, or leave them out with subset."
  )
}

# R reads the formula, and Python is handed plain arrays.

read_model <- function(call, caller, contrasts, missing, weight_type, spread = NULL) {
  if (!is.language(spread)) spread <- NULL
  scope <- list2env(list(.data = eval(call$data, caller)), parent = caller)
  if (is.character(call$entry)) call$entry <- str2lang(call$entry)
  # terms() needs only the names, and would try to coerce the columns.
  others <- if (is.list(scope$.data)) sapply(setdiff(names(scope$.data), c(all.vars(call$entry), all.vars(call$cluster))), nchar, simplify = FALSE) else scope$.data
  whole <- terms(as.formula(eval(call$formula, caller), env = caller), data = others)
  if (!is.null(call$cluster)) whole <- terms(update(formula(whole), bquote(. ~ . + cluster(.(call$cluster)))))
  if ("s" %in% vapply(variables(whole), called, "")) {
    within <- attr(whole, "factors")[vapply(variables(whole), called, "") == "s", , drop = FALSE]
    if (any(attr(whole, "order")[colSums(within) > 0] > 1)) stop("s() must be a term of its own. For a surface, write s(x, z).", call. = FALSE)
    # Ahead of mgcv's s(), if that is attached. Its body uses base R alone, so a saved fit keeps it.
    environment(whole) <- list2env(list(s = `environment<-`(smooth_term, baseenv())), parent = environment(whole))
  }
  if (!attr(whole, "response")) stop("The formula needs a response.", call. = FALSE)
  if (!attr(whole, "intercept")) stop("The intercept cannot be removed. Leave out the '- 1'.", call. = FALSE)
  special <- special_terms(whole)
  apart <- spread_labels(spread)

  framing <- call[c(1, match(c("weights", "subset", "na.action", "entry"), names(call), 0))]
  framing[[1]] <- quote(stats::model.frame)
  everything <- formula(whole)
  everything[[3]] <- without_frailties(everything[[3]])
  for (term in c(lapply(apart, str2lang), special$groups)) everything[[3]] <- call("+", everything[[3]], term)
  framing$formula <- everything
  framing$data <- quote(.data)
  framing$drop.unused.levels <- TRUE
  if (missing != "drop") {
    if (!is.null(framing$na.action)) stop("Give na.action or missing, not both.", call. = FALSE)
    framing$na.action <- quote(stats::na.pass)
  }
  # na.omit() copies the whole frame even if it has nothing to omit.
  if (is.null(framing$na.action) && identical(getOption("na.action"), "na.omit")) {
    framing$na.action <- function(frame) if (anyNA(frame)) stats::na.omit(frame) else frame
  }
  if (is.null(framing$subset)) refuse_lost_blanks(whole[[2]], scope$.data)
  for (name in intersect(c(all.vars(everything), all.vars(call$weights)), names(scope$.data))) {
    if (inherits(scope$.data[[name]], "integer64")) {
      stop(name, " is an integer64, which a model frame misreads. Convert it with as.character or as.numeric.", call. = FALSE)
    }
  }
  frame <- withCallingHandlers(eval(framing, scope), warning = function(w) refuse_lost_rows(w, framing, scope))
  in_frame <- function(call) match(deparse1(call, backtick = TRUE), spelt(attr(frame, "terms")))
  cluster <- if (length(special$cluster)) in_frame(variables(whole)[[special$cluster]])
  refuse_inexact(frame, cluster)
  penalised <- vapply(frame, inherits, NA, "coxph.penalty")
  if (any(penalised)) {
    stop(
      names(frame)[penalised][1], " is not supported: its penalty is not this model's. For a curve ",
      "use s().",
      call. = FALSE
    )
  }

  offsets <- spelt(whole)[attr(whole, "offset")]
  own <- some_columns(frame, c(setdiff(labels(whole), special$labels), offsets), contrasts, whole[[2]])
  wider <- if (length(c(apart, special$groups))) some_columns(frame, apart, NULL, NULL)
  for (name in names(special$groups)) {
    values <- droplevels(frame[[in_frame(special$groups[[name]])]])
    wider$groups[[name]] <- list(call = special$groups[[name]], levels = levels(values))
    wider$x <- cbind(wider$x, matrix(as.integer(values) - 1, dimnames = list(NULL, name)))
    wider$assign <- c(wider$assign, length(labels(wider$terms)) + length(wider$groups))
  }
  names(frame)[vapply(special$groups, in_frame, 0L)] <- sub("^strata", "stratum", names(special$groups))
  kept <- c(own, list(
    formula = formula(whole), na.action = attr(frame, "na.action"), rows = rownames(frame),
    offset = model.offset(frame), weights = model.weights(frame), spread = wider, model = frame, y = model.response(frame),
    variables = if (is.data.frame(scope$.data)) {
      given <- as.data.frame(scope$.data)
      given <- given[intersect(all.vars(everything[[3]]), names(given))]
      both <- lapply(list(frame, given), attr, "row.names") # numbers as a rule, which are quicker than text
      if (identical(both[[1]], both[[2]])) given else given[match(both[[1]], both[[2]]), , drop = FALSE]
    } else if (is.null(framing$subset)) { # as within with(), where mice fits its copies
      found <- mget(all.vars(everything[[3]]), environment(whole), ifnotfound = list(NULL), inherits = TRUE)
      found <- Filter(function(x) is.atomic(x) && length(x) == nrow(frame) + length(attr(frame, "na.action")), found)
      if (length(found)) list2DF(found)[setdiff(seq_along(found[[1]]), attr(frame, "na.action")), , drop = FALSE]
    }
  ))

  # Rows that R left out go back in as missing, so that the summary counts them.
  is_used <- replace(rep(TRUE, nrow(frame) + length(kept$na.action)), kept$na.action, FALSE)
  used <- which(is_used)
  at <- replace(cumsum(is_used), !is_used, NA)
  padded <- function(x) if (all(is_used)) x else x[at, , drop = FALSE]
  row_names <- attr(frame, "row.names")
  left_out <- if (is.integer(row_names)) as.integer(names(kept$na.action)) else as.character(names(kept$na.action))
  sent <- function(part) {
    terms <- split(seq_along(part$assign), factor(part$assign, unique(part$assign)))
    names(terms) <- c(labels(part$terms), names(part[["groups"]]))[unique(part$assign)]
    list(x = padded(part$x), columns = as.character(colnames(part$x)), terms = terms)
  }
  y <- response(model.response(frame))
  left <- whole[[2]]
  data <- c(sent(own), list(
    y = padded(y$values), kind = y$censoring, states = y$states, entry = if (!is.null(call$entry)) as.double(frame[["(entry)"]])[at],
    response = deparse1(if (called(left) %in% c("Surv", "Interval")) left[[2 + grepl("counting", y$censoring)]] else left),
    rows = replace(row_names[at], !is_used, left_out),
    weights = model.weights(frame)[at], offset = kept$offset[at],
    cluster = if (length(cluster)) match(frame[[cluster]], na.omit(unique(frame[[cluster]])))[at],
    cluster_name = deparse1(if (length(special$cluster)) variables(whole)[[special$cluster]][[2]]),
    missing = missing, weight_type = weight_type, formula = deparse1(kept$formula),
    spread = if (!is.null(wider)) {
      c(sent(wider), list(formula = if (is.null(spread)) "" else deparse1(spread), levels = if (length(wider$groups)) lapply(wider$groups, `[[`, "levels")))
    }
  ))
  given <- if (is.data.frame(scope$.data)) rownames(scope$.data) else as.character(seq_len(NROW(eval(left, scope$.data, environment(whole)))))
  kept$used <- used
  list(data = data, kept = kept, used = used, all_rows = given)
}

# A blank remark that was read as NA would take its row out of the fit.
refuse_lost_blanks <- function(left, data) {
  for (name in intersect(all.vars(left), names(data))) {
    x <- data[[name]]
    if (!(is.character(x) || is.factor(x)) || !anyNA(x) || "is.na" %in% all.names(left) || "%in%" %in% all.names(left)) next
    codes <- unique(as.character(na.omit(x)))
    if (length(codes) == 1 || any(grepl("^[^[:alnum:]]", codes)) || mean(is.na(x)) > 0.2) {
      stop(
        name, " is missing in ", sum(is.na(x)), " rows, which the response would leave out. If NA means ",
        "no remark, compare with %in%. If it means unknown, say subset = !is.na(", name, ").",
        call. = FALSE
      )
    }
  }
}

# A kernel term's columns. The fit makes its features.
smooth_term <- function(...) {
  columns <- list(...)
  if (!length(columns) %in% 1:3 || !all(vapply(columns, is.numeric, NA)) || !is.null(names(columns)) ||
      length(unique(lengths(columns))) > 1) {
    stop("s() takes one to three numeric columns, and no options: its smoothness is learnt.", call. = FALSE)
  }
  do.call(cbind, columns)
}

# A double cannot tell long identifiers apart.
refuse_inexact <- function(frame, cluster) {
  for (name in names(frame)) {
    x <- frame[[name]]
    numbers <- if (is.factor(x)) suppressWarnings(as.numeric(grep("^[0-9.]+e[+]", levels(x), value = TRUE))) else if (name %in% names(frame)[cluster] && is.double(x)) x
    if (inherits(x, "integer64") || any(abs(numbers + 0) >= 2^53, na.rm = TRUE)) {
      stop(name, " has numbers too long to be held exactly. Read the column as text.", call. = FALSE)
    }
  }
}

called <- function(expression) if (is.call(expression)) sub(".*::", "", deparse1(expression[[1]])) else ""

variables <- function(terms) as.list(attr(terms, "variables"))[-1]

spelt <- function(terms) vapply(variables(terms), deparse1, "", backtick = TRUE)

FRAILTIES <- c("frailty", "frailty.gaussian", "frailty.gamma", "frailty.t", "|")

# The labels of cluster(), strata() and frailties; the cluster's place among the variables; and for
# each grouping the call that makes its factor. survival's own strata() pads its levels differently
# from one batch of rows to another.
special_terms <- function(terms) {
  calls <- vapply(variables(terms), called, "")
  at <- which(calls %in% c("cluster", "strata", FRAILTIES))
  if (!length(at)) return(list())
  within <- colSums(attr(terms, "factors")[at, , drop = FALSE]) > 0
  by <- unlist(lapply(variables(terms)[calls == "strata"], function(call) as.list(call)[-1]))
  if (sum(calls == "cluster") > 1 || any(attr(terms, "order")[within] > 1) || any(nzchar(names(by)))) {
    stop("Add one cluster(x), and any strata(x) or frailty(x), as terms of their own with no options.", call. = FALSE)
  }
  frailties <- unlist(lapply(Filter(is_frailty, variables(terms)), frailty_groupings), recursive = FALSE)
  named <- function(kind, by) {
    crossed <- as.call(c(quote(interaction), by, drop = TRUE, sep = ", ", lex.order = TRUE))
    stats::setNames(list(crossed), deparse1(as.call(c(as.name(kind), by))))
  }
  groups <- c(if (length(by)) named("strata", by), unlist(lapply(frailties, named, kind = "frailty")))
  list(labels = labels(terms)[within], cluster = which(calls == "cluster"), groups = groups[!duplicated(names(groups))])
}

is_frailty <- function(call) called(call) %in% FRAILTIES

# The variables that each of its groupings crosses. As in lme4, a:b crosses and a/b nests.
frailty_groupings <- function(call) {
  arguments <- as.list(call)[-1]
  if (called(call) == "|" && !identical(arguments[[1]], 1)) {
    stop("Cannot use ", deparse1(call), ". Only the intercept can vary by group: write (1 | g). For a logical column, write I(a | b).", call. = FALSE)
  }
  is_normal <- called(call) == "|" || (called(call) %in% FRAILTIES[1:2] && all(arguments[-1] %in% c("gaussian", "gauss")))
  if (!is_normal) {
    stop("Cannot use ", deparse1(call), ". A frailty here is normal on the model's scale, and its variance is learnt. Write frailty(g), with no options.", call. = FALSE)
  }
  crossings <- function(by) {
    if (!called(by) %in% c(":", "/")) return(list(list(by)))
    outer <- crossings(by[[2]])
    c(if (called(by) == "/") outer, lapply(crossings(by[[3]]), function(inner) c(outer[[length(outer)]], inner)))
  }
  crossings(arguments[[1 + (called(call) == "|")]])
}

without_frailties <- function(side) {
  if (is_frailty(side)) return(1)
  if (called(side) %in% c("+", "-", "(")) side[-1] <- lapply(as.list(side)[-1], without_frailties)
  side
}

spread_labels <- function(spread) {
  if (is.null(spread)) return(NULL)
  terms <- terms(spread)
  if (any(vapply(variables(terms), called, "") %in% c("offset", "cluster", "strata", "frailty"))) {
    stop("spread can hold only covariates. offset(), cluster(), strata() and frailty() belong in the formula.", call. = FALSE)
  }
  labels(terms)
}

# The columns of some of a frame's terms, and the recipe for them. drop.terms() would lose the
# offsets, and the state of a spline.
some_columns <- function(frame, labels, contrasts, response) {
  all <- attr(frame, "terms")
  terms <- terms(reformulate(c("1", labels), response, env = environment(all)))
  at <- match(spelt(terms), spelt(all))
  terms <- structure(terms, predvars = attr(all, "predvars")[c(1, 1 + at)], dataClasses = attr(all, "dataClasses")[at])
  x <- model.matrix(terms, frame, contrasts)
  list(
    terms = terms, xlevels = .getXlevels(terms, frame), contrasts = attr(x, "contrasts"),
    x = x[, -1, drop = FALSE], assign = attr(x, "assign")[-1]
  )
}

# Surv() turns a status of 0/1/2 into missing values with only a warning, and the rows would vanish.
refuse_lost_rows <- function(w, framing, scope) {
  surv <- conditionCall(w)
  if (called(surv) != "Surv") return()
  if (grepl("Stop time", conditionMessage(w))) {
    ends <- match.call(Surv, surv)
    framing$formula[[2]] <- bquote(I(.(ends$time2) <= .(ends$time)))
    framing$na.action <- quote(stats::na.pass)
    chosen <- eval(framing, scope)
    empty <- rownames(chosen)[which(chosen[[1]])]
    if (!length(empty)) invokeRestart("muffleWarning") # the subset has left them out
    stop(
      deparse1(surv), ": stop is not after start in ", length(empty), " rows, the first being ",
      toString(utils::head(empty, 4)), ". Correct them, or leave them out with subset.",
      call. = FALSE
    )
  }
  stop(
    deparse1(surv), ": ", conditionMessage(w), ". Correct those rows, or say which status is the ",
    "event, as in Surv(time, status == 2). If the events compete, give a factor whose first level ",
    "is censoring, as in Surv(time, factor(status)).",
    call. = FALSE
  )
}

response <- function(y) {
  if (inherits(y, "Surv")) return(pack_surv(y))
  if (!is.numeric(y) || !(NCOL(y) == 1 || identical(colnames(y), c("lower", "upper")))) {
    stop("The response must be Surv(...), Interval(lower, upper) or a number.", call. = FALSE)
  }
  list(values = matrix(as.double(y), NROW(y)), censoring = "bounds")
}

"""The classical models that SVCR is compared with, fitted by lifelines."""

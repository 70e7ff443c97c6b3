"""The classical models that SVCR is compared with: the AFT families and Cox's."""

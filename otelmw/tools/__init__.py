"""Plain functions as tools: their parameters, schemas, results and executor."""

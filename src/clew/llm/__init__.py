"""Language models: one way to call them, with a cap on spending and a record of each request."""

"""Graph collections through which an optimizer talks to the estimator, so that neither imports the other."""

# The raw gradients. The estimator cuts the graph here to combine them across replicas before the update.
GRADIENTS = "bertune_gradients"

# Tensors with a row for each record, and for each of them a stand-in that is read in its place. Where a step has
# several batches, the estimator feeds the stand-in the rows of them all.
OWN_ROWS, ALL_ROWS = "bertune_own_rows", "bertune_all_rows"

# Holds True where the step is neither cut nor compiled, so that the update may use what lies before the gradients.
PLAIN_STEP = "bertune_plain_step"

# The rate of this step's update, for logs and summaries.
LEARNING_RATE = "bertune_learning_rate"

# Variables that a checkpoint may lack, such as the loss scale when a float32 run goes on in float16.
OPTIONAL_VARIABLES = "bertune_optional_variables"

# A variable that counts the steps whose update was left out, so that the estimator can report them.
SKIPPED_STEPS = "bertune_skipped_steps"

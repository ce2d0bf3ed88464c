"""Each kind of task's examples and answers, as a report needs them."""

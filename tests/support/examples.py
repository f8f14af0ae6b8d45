"""The manual's examples that have a test of their own, by their page and some words that only they hold there.

conftest.py fails a run in which one of these tests is missing, or passes without having taken its example from the page.
"""

RUN_BY = {
    ("README", "scripts/quickstart"): "test_the_quickstart",
    ("README", "python3 -m venv"): "test_the_readmes_installation",
    ("architecture", "class Pressure"): "test_the_three_recipes_in_a_copy_of_the_package",
    ("architecture", "class Spool"): "test_the_three_recipes_in_a_copy_of_the_package",
    ("architecture", "class HotGpu"): "test_the_three_recipes_in_a_copy_of_the_package",
    ("architecture", "scripts/list-metrics"): "test_the_generated_files_are_current",
    ("central", "push --job"): "test_push",
    ("deploy", "serve --port"): "test_serve_for_the_dashboards",
    ("exporter", "collector --config"): "test_the_collector_with_amds_file",
    ("gpu-apis", "--rdc-port"): "test_the_rdc_dialogue",
    ("kernels", "trace --import"): "test_what_the_recorded_examples_marked",
    ("phases", "annotate solve"): "test_what_the_recorded_examples_marked",
    ("phases", "import omnistat_lite"): "test_what_the_recorded_examples_marked",
    ("phases", "curl"): "test_what_the_recorded_examples_marked",
    ("phases", "omnistat-lite marks"): "test_the_marks_module_works_in_a_python_that_has_nothing_of_ours",
    ("queries", "open_job"): "test_the_notebook_example_and_the_life_of_its_server",
    ("queries", "serve --port"): "test_serve",
    ("stacks", "--stacks 20"): "test_the_manuals_commands_for_stacks",
    ("tutorial", "def is_prime"): "test_the_tutorial",
    ("tutorial", "#SBATCH"): "test_the_tutorial",
    ("tutorial", "sbatch job.sh"): "test_the_tutorial",
    ("tutorial", "report --job"): "test_the_tutorial",
    ("tutorial", "Pool(2)"): "test_the_tutorial",
    ("tutorial", "lite compare"): "test_the_tutorial",
    ("warnings", "mail -s"): "test_the_manuals_recipes_pass_the_text_on_as_text",
    ("warnings", "curl"): "test_the_manuals_recipes_pass_the_text_on_as_text",
    ("warnings", "scontrol notify"): "test_the_manuals_recipes_pass_the_text_on_as_text",
    ("workflows", "for sample"): "test_the_manuals_loop",
    ("workflows", "rule align"): "test_snakemake_runs_the_recipe_and_takes_the_advice",
    ("workflows", "submitit.AutoExecutor"): "test_submitit_runs_the_recipe",
    ("workflows", "beforeScript"): "test_nextflows_two_commands_around_a_tasks_script",
}

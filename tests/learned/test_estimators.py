from sklearn.utils.estimator_checks import parametrize_with_checks

from vicinal import LearnedNeighborsClassifier, LearnedNeighborsRegressor


@parametrize_with_checks([LearnedNeighborsClassifier(max_steps=10), LearnedNeighborsRegressor(max_steps=10)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)

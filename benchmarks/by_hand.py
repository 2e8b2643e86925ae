"""What a user would write with pandas and scikit-learn in place of each command. It takes the command's arguments.

python by_hand.py fit DATA | report DATA | predict MODEL DATA | neighbors DATA | density DATA COLUMNS
"""

import sys

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_predict, learning_curve
from sklearn.neighbors import KernelDensity, KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def read(path):
    frame = pd.read_csv(path).drop(columns=["id", "note"], errors="ignore")
    return frame.drop(columns="class"), frame["class"]


def encoder(X):
    numbers = X.select_dtypes("number").columns
    return make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), X.columns.difference(numbers)),
    )


def choose(X, y):
    """Four values of k, where the command tries up to 567 candidates."""
    pipeline = make_pipeline(encoder(X), KNeighborsClassifier(n_jobs=-1))
    return GridSearchCV(pipeline, {"kneighborsclassifier__n_neighbors": [1, 5, 15, 49]}, cv=4).fit(X, y).best_estimator_


def fit(data):
    joblib.dump(choose(*read(data)), "model.joblib")


def report(data):
    """The choice, the confusion matrix and one picture: no Bayes error, suspect labels or smaller models."""
    import matplotlib.pyplot as plt

    X, y = read(data)
    model = choose(X, y)
    print(pd.crosstab(y, cross_val_predict(model, X, y, cv=4)))
    sizes, _, scores = learning_curve(model, X, y, train_sizes=[0.5, 1], cv=4, shuffle=True, random_state=0)
    plt.plot(sizes, scores.mean(axis=1))
    plt.savefig("curve.svg")


def predict(model, data):
    classifier = joblib.load(model)
    shares = pd.DataFrame(classifier.predict_proba(read(data)[0]), columns=classifier.classes_)
    shares.round(6).assign(prediction=shares.idxmax(axis=1)).to_csv(sys.stdout)


def neighbors(data):
    X = read(data)[0]
    distances, rows = NearestNeighbors(n_jobs=-1).fit(encoder(X).fit_transform(X)).kneighbors()
    pd.DataFrame({"neighbor": rows.ravel(), "distance": distances.ravel()}).to_csv(sys.stdout)


def density(data, columns):
    X = pd.read_csv(data)[columns.split(",")]
    points = StandardScaler().fit_transform(X)
    X.assign(density=np.exp(KernelDensity(bandwidth="scott", rtol=1e-4).fit(points).score_samples(points))).to_csv(
        sys.stdout
    )


if __name__ == "__main__":
    {each.__name__: each for each in (fit, report, predict, neighbors, density)}[sys.argv[1]](*sys.argv[2:])

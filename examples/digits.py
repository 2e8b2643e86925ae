"""Classify scikit-learn's 8 × 8 handwritten digits, with k chosen by leave-one-out."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from vicinal import KNeighborsClassifier

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
print(f"{len(X_train):,} digits to learn from and {len(X_test):,} to classify, {X.shape[1]} pixels each.")
print("The first run compiles kernels for this processor, which takes some seconds.\n")

model = KNeighborsClassifier().fit(X_train, y_train)
# With no queries, each training row is classified by all the others.
accuracies = {k: model.set_params(n_neighbors=k).score(None, y_train) for k in (1, 3, 5, 9, 15, 31)}
for k, accuracy in accuracies.items():
    print(f"k = {k:<2}  leave-one-out accuracy {accuracy:.2%}")
best_k = max(accuracies, key=accuracies.get)
model.set_params(n_neighbors=best_k)
print(f"\nTest accuracy with k = {best_k}: {model.score(X_test, y_test):.2%}")

start = time.perf_counter()
predictions = model.fit(X_train, y_train).predict(X_test)
print(f"Fitting and classifying took {1000 * (time.perf_counter() - start):.1f} ms.")

for query in (predictions != y_test).nonzero()[0][:1]:
    (distances,), (rows,) = model.kneighbors(X_test[[query]], 5)
    print(f"\nOne mistake: {y_test[query]} read as {predictions[query]}. Beside it, its nearest training digits:\n")
    images = [X_test[query].reshape(8, 8), *X_train[rows].reshape(-1, 8, 8)]
    for line in range(8):
        print("  ".join("".join(" .:+#"[int(pixel) // 4] for pixel in image[line]).ljust(10) for image in images))
    captions = [f"{label} at {distance:.1f}" for label, distance in zip(y_train[rows], distances, strict=True)]
    print("  ".join(caption.ljust(10) for caption in ["query", *captions]))

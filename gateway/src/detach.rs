use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

/// A future that moves to a task of its own if it is dropped unfinished.
///
/// Spawning up front would do the same, but would cost every call a hop for the sake of the few that are abandoned.
pub struct FinishAnyway<T: Send + 'static>(Option<Pin<Box<dyn Future<Output = T> + Send>>>);

impl<T: Send> FinishAnyway<T> {
    pub fn new(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(future)))
    }
}

impl<T: Send> Future for FinishAnyway<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let Some(future) = &mut self.0 else { return Poll::Pending };
        let output = ready!(future.as_mut().poll(context));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<T: Send> Drop for FinishAnyway<T> {
    fn drop(&mut self) {
        if let Some(future) = self.0.take().filter(|_| !std::thread::panicking()) {
            spawn(future);
        }
    }
}

/// Spawns from a destructor, which may run after the runtime has gone.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(future);
    }
}

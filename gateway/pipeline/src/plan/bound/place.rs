//! `under`: all that is below a folder or a URL.

use std::path::{Component, Path, PathBuf};

use url::Url;
use warden_model::{LONGEST_PATH, json::Json};
use warden_provenance::Footprint;

/// Following more would take too long.
const MOST_VALUES: usize = 1000;

/// Makes paths absolute as the call's server would, and follows their links.
pub type Resolve<'a> = &'a dyn Fn(&mut Footprint);

#[derive(Debug)]
pub(super) enum Place {
    Folder(PathBuf),
    Site(Url),
}

impl Place {
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let place = match text.contains("://") {
            true => url(text).filter(|url| url.query().or(url.fragment()).is_none()).map(Self::Site),
            false => path(text).map(Self::Folder),
        };
        place.filter(|_| !text.contains('*')).ok_or(
            "must be a folder such as `src`, or a URL such as `https://example.com/docs`, \
             with no `*`, `\\`, `~`, query or space at either end",
        )
    }
}

pub(super) fn holds_all(places: &[Place], values: &[Json<'_>], resolve: Resolve<'_>) -> bool {
    let meanings = |reads: Vec<PathBuf>| {
        let mut footprint = Footprint { reads, ..Footprint::default() };
        resolve(&mut footprint);
        footprint.reads
    };
    let folder = |place: &Place| if let Place::Folder(folder) = place { Some(folder.clone()) } else { None };
    let folders = meanings(places.iter().filter_map(folder).collect());
    let is_in_folder = |path: &PathBuf| folders.iter().any(|folder| is_inside(path, folder));
    let is_on_site = |url: Url| places.iter().any(|place| matches!(place, Place::Site(site) if is_below(&url, site)));
    let holds = |text: &str| {
        url(text).is_some_and(is_on_site) || path(text).is_some_and(|it| meanings(vec![it]).iter().all(is_in_folder))
    };
    values.len() <= MOST_VALUES && values.iter().all(|value| value.as_str().is_some_and(|text| holds(&text)))
}

fn is_inside(path: &Path, folder: &Path) -> bool {
    path.strip_prefix(folder).is_ok_and(|rest| rest.components().all(|part| matches!(part, Component::Normal(_))))
}

fn is_below(url: &Url, site: &Url) -> bool {
    let rest = url.path().strip_prefix(site.path().trim_end_matches('/'));
    (url.scheme(), url.host(), url.port()) == (site.scheme(), site.host(), site.port())
        && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// None if servers could read it as different places.
fn path(text: &str) -> Option<PathBuf> {
    let has_scheme = text.split('/').next().is_some_and(|first| first.contains(':'));
    let is_expanded = text.starts_with(['~', '$']);
    (is_plain(text) && text.len() <= LONGEST_PATH && !has_scheme && !is_expanded && !hides_climb(text))
        .then(|| text.into())
}

/// Likewise.
fn url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|_| is_plain(text) && !text.contains(' '))?;
    let is_anonymous = url.username().is_empty() && url.password().is_none();
    (is_anonymous && !hides_climb(url.path()) && !url.path().contains("/..")).then_some(url)
}

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.trim() == text && !text.contains(|letter: char| letter == '\\' || letter.is_control())
}

/// Whether decoding it could give a `..` segment.
fn hides_climb(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    ["%2e", "%25", "..%", "%2f..", "%5c.."].iter().any(|escape| path.contains(escape))
}

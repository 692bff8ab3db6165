"""Linear denoising by censoring, filtering and regression, in the order of XCP-D or C-PAC."""

from dataclasses import dataclass

import numpy as np

FILTER_ORDER = 5


def censor_short_segments(sample_mask: np.ndarray, min_length: int) -> np.ndarray:
    """Remove the contiguous segments shorter than `min_length` from the boolean `sample_mask`.

    A run without censored volumes is unchanged.
    """
    segment_ids = np.cumsum(~sample_mask)
    return (
        sample_mask
        if sample_mask.all()
        else sample_mask & (np.bincount(segment_ids, sample_mask)[segment_ids] >= min_length)
    )


def apply_ideal_filter(time_series: np.ndarray, high_pass: float, low_pass: float) -> np.ndarray:
    """Zero the spectrum of `time_series` outside the pass band.

    The cutoffs are fractions of the Nyquist frequency, and 0 disables one. As in C-PAC,
    `time_series`, of shape (n_volumes, n_regions), is centred and zero-padded to a power of two.
    """
    fft_length = 1 << (len(time_series) - 1).bit_length()
    spectrum = np.fft.rfft(time_series - time_series.mean(axis=0), fft_length, axis=0)
    frequencies = np.linspace(0, 1, len(spectrum))
    # Round the cutoffs, so that a frequency exactly at a cutoff is retained.
    spectrum[(frequencies < round(high_pass, 12)) | (frequencies > round(low_pass or 1.0, 12))] = 0
    return np.fft.irfft(spectrum, fft_length, axis=0)[: len(time_series)]


@dataclass(frozen=True, kw_only=True)
class Denoiser:
    """The denoising parameters of one run. Censored volumes do not affect the result."""

    confounds: np.ndarray
    """Shape (n_volumes, n_regressors)."""
    sample_mask: np.ndarray
    """Boolean mask of the retained volumes, of shape (n_volumes,)."""
    trend_order: int = 0
    high_pass: float = 0.0
    low_pass: float = 0.0
    """Both cutoffs are fractions of the Nyquist frequency, and 0 disables one."""
    filter_last: bool = False

    @property
    def degrees_of_freedom(self) -> int:
        """The temporal degrees of freedom after censoring, filtering and regression."""
        volume_count, regressor_count = int(self.sample_mask.sum()), self.confounds.shape[1] + 1
        band_fraction = (self.low_pass or 1.0) - self.high_pass
        if self._has_filter and not self.filter_last:
            return max(0, round(volume_count * band_fraction) - regressor_count)
        return max(0, round((volume_count - regressor_count - self.trend_order) * band_fraction))

    def denoise(self, time_series: np.ndarray) -> np.ndarray:
        """Denoise `time_series`, of shape (n_volumes, n_regions), and drop censored volumes."""
        confounds, trend_order = self.confounds, self.trend_order
        is_varying = np.ptp(confounds[self.sample_mask], axis=0) > 0
        confounds = confounds[:, is_varying]
        if self._has_filter and not self.filter_last:
            # Filter the confounds too, so that regression does not reintroduce removed frequencies.
            stacked = _interpolate_censored(np.hstack([time_series, confounds]), self.sample_mask)
            stacked = self._apply_butterworth(
                _regress_out(stacked, _build_polynomial_trends(len(stacked), max(trend_order, 1)))
            )
            time_series, confounds, trend_order = *np.hsplit(stacked, [time_series.shape[1]]), 0
        # Confounds differ in scale by up to 1e15, so unscaled ones would look rank-deficient.
        centred = confounds[self.sample_mask] - confounds[self.sample_mask].mean(axis=0)
        scaled = centred / np.maximum(np.linalg.norm(centred, axis=0), np.finfo(float).tiny)
        design = np.hstack(
            [_build_polynomial_trends(len(time_series), trend_order)[self.sample_mask], scaled]
        )
        residuals = _regress_out(time_series[self.sample_mask], design)
        if not (self._has_filter and self.filter_last):
            return residuals
        uncensored = np.zeros(time_series.shape)
        uncensored[self.sample_mask] = residuals
        filtered = apply_ideal_filter(
            _interpolate_censored(uncensored, self.sample_mask), self.high_pass, self.low_pass
        )
        return filtered[self.sample_mask]

    @property
    def _has_filter(self) -> bool:
        return bool(self.high_pass or self.low_pass)

    def _apply_butterworth(self, time_series: np.ndarray) -> np.ndarray:
        # Imported here, because it is slow and most strategies do not filter.
        from scipy import signal

        cutoffs = [cutoff for cutoff in (self.high_pass, self.low_pass) if cutoff]
        filter_type = (
            "bandpass" if len(cutoffs) == 2 else "highpass" if self.high_pass else "lowpass"
        )
        sections = signal.butter(FILTER_ORDER, np.squeeze(cutoffs), filter_type, output="sos")
        padding = min(3 * (FILTER_ORDER * len(cutoffs) + 1), len(time_series) - 1)
        return signal.sosfiltfilt(sections, time_series, axis=0, padlen=padding)


def _interpolate_censored(time_series: np.ndarray, sample_mask: np.ndarray) -> np.ndarray:
    """Fill censored volumes by cubic spline interpolation.

    The ends repeat the nearest retained volume, because an extrapolated spline diverges.
    """
    if sample_mask.all():
        return time_series
    from scipy.interpolate import CubicSpline

    retained_indices = np.flatnonzero(sample_mask)
    return CubicSpline(retained_indices, time_series[sample_mask])(
        np.arange(len(sample_mask)).clip(retained_indices[0], retained_indices[-1])
    )


def _build_polynomial_trends(volume_count: int, order: int) -> np.ndarray:
    return np.polynomial.legendre.legvander(np.linspace(-1, 1, volume_count), order)


def _regress_out(time_series: np.ndarray, design: np.ndarray) -> np.ndarray:
    return time_series - design @ np.linalg.lstsq(design, time_series, rcond=1e-10)[0]
